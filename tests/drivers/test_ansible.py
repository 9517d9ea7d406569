import json
import socket

import psutil
import pytest
from prometheus_client import REGISTRY

from shardctl import Requeue
from shardctl.drivers.ansible import metrics
from shardctl.model.errors import BadInput
from shardctl.testing import wait_for
from tests.drivers.apps import PARTITION, ROLE, alive, app, becomes, playbook, recorded
from tests.kit import CONFIG_MAP, SECRET, condition, manifest, unique


def test_a_role_gets_the_spec_as_data_and_runs_again_to_finalize(cluster, ns, load, tmp_path):
    (tmp_path / "ansible.cfg").write_text("[defaults]\ngathering = explicit\n")
    finalizer = {"name": "drivers.shardctl.io/old", "vars": {"suffix": "-farewell"}}
    operator = load(role=ROLE, vars={"suffix": "-{{ 1 + 1 }}"}, finalizer=finalizer)
    ended = recorded(operator)
    spec = {"displayName": "{{ 6 * 7 }}", "pin": "0042", "tagsByKey": {"{{6*7}}": ""}, "ansibleConnection": "nonesuch"}
    old = app(ns, suffix="-mine", **spec)
    old["metadata"]["finalizers"] = [finalizer["name"]]
    [web] = cluster.apply(old)
    cluster.serve(operator, "a", namespaces=[ns])
    becomes(cluster, web, "Successful")
    assert condition(cluster.fresh(web), "Running")["reason"] == "Successful"
    assert cluster.fresh(web)["metadata"]["finalizers"] == ["apps.shardctl.io/finalizer"]
    made = cluster.get(*CONFIG_MAP, "web-2", ns)
    assert json.loads(made["data"]["seen"]) == {
        "display_name": "{{ 6 * 7 }}",
        "pin": "0042",
        "keys": ["{{6*7}}"],
        "whole": web["spec"],
        "connection": "local",
    }
    assert made["metadata"]["labels"][PARTITION] == "a.0"
    assert made["metadata"]["ownerReferences"][0]["uid"] == web["metadata"]["uid"]
    [event] = cluster.list("v1", "Event", ns)
    assert "ansible_connection" in event["message"]

    cluster.delete(web)
    wait_for(lambda: not cluster.fresh(web))
    assert cluster.get(*CONFIG_MAP, "web-farewell", ns)
    assert len(ended) == 1


def test_a_failed_task_shows_in_a_condition_without_the_secret_it_read(cluster, ns, load, tmp_path):
    read = {"kubernetes.core.k8s_info": {"kind": "Secret", "name": "licence", "namespace": ns}, "register": "found"}
    ignored = {"name": "Shrug", "fail": {"msg": "no matter"}, "ignore_errors": True}
    check = {"name": "Check the licence", "fail": {"msg": "{{ found.resources[0].data.key | b64decode }} has expired"}}
    check["loop"] = ["whose own message says only that an item failed"]
    cluster.apply(manifest(SECRET, "licence", ns, stringData={"key": "from-a-secret"}))
    [web] = cluster.apply(app(ns))
    cluster.serve(load(playbook=playbook(tmp_path, read, ignored, check)), "a", namespaces=[ns])
    assert becomes(cluster, web, "Failure")["message"] == 'The task "Check the licence" failed: <withheld> has expired'
    assert condition(cluster.fresh(web), "Successful")["status"] == "False"


def test_a_role_reads_a_secret_in_the_operators_namespace_and_is_told_why_not_elsewhere(cluster, ns, load, tmp_path):
    licence = manifest(SECRET, unique("licence"), "default", stringData={"key": "from-a-secret"})
    read = {"kubernetes.core.k8s_info": {"kind": "Secret", **licence["metadata"]}, "register": "found"}
    check = {"assert": {"that": "found.resources[0].data.key | b64decode == 'from-a-secret'"}}
    stray = {"name": "Stray", "kubernetes.core.k8s_info": {"kind": "Secret", "namespace": "kube-system"}}
    web, _ = cluster.apply(app(ns), licence)
    cluster.serve(load(playbook=playbook(tmp_path, read, check, stray)), "a", namespaces=[ns])
    assert becomes(cluster, web, "Failure")["message"] == (
        f'The task "Stray" failed: Cannot read Secret in namespace kube-system: the shard a covers {ns}. '
        "Add the namespace to the Shard."
    )


def test_a_playbook_finds_its_role_by_name_and_may_ask_to_run_again(cluster, ns, load, tmp_path):
    role = tmp_path / "roles/poller"
    (role / "tasks").mkdir(parents=True)
    (role / "tasks/main.yml").write_text("- requeue_after:")
    (role / "library").mkdir()
    (role / "library/requeue_after").write_text("""#!/bin/sh\necho '{"period": "2m"}'""")
    (tmp_path / "playbooks").mkdir()
    operator = load(playbook="playbooks/" + playbook(tmp_path / "playbooks", {"import_role": {"name": "poller"}}))
    hooks, results = operator.resources[0].hooks, []

    async def reconcile(obj, ctx, run=hooks["reconcile"]):
        results.append(await run(obj, ctx))

    hooks["reconcile"] = reconcile
    cluster.apply(app(ns))
    cluster.serve(operator, "a", namespaces=[ns])
    assert wait_for(lambda: results) == [Requeue(120)]


def test_a_playbook_that_does_not_load_says_why(cluster, ns, load, tmp_path):
    [web] = cluster.apply(app(ns))
    cluster.serve(load(playbook=playbook(tmp_path, {"nonesuch": {}})), "a", namespaces=[ns])
    assert "nonesuch" in becomes(cluster, web, "Failure")["message"]


def test_losing_the_lease_kills_every_process_of_the_run(cluster, ns, load, tmp_path):
    relay, kubeconfig = cluster.relay()
    task = {"shell": "echo $$ > {{ pidFile }}.new; mv {{ pidFile }}.new {{ pidFile }}; exec sleep 300"}
    operator = load(playbook=playbook(tmp_path, task), snakeCaseParameters=False, manageStatus=False)
    [web] = cluster.apply(app(ns, pidFile=str(tmp_path / "pid")))
    cluster.serve(operator, "a", namespaces=[ns], kubeconfig=kubeconfig, lease_duration=4)
    wait_for((tmp_path / "pid").exists)
    sleeper = psutil.Process(int((tmp_path / "pid").read_text()))
    parents = sleeper.parents()
    run = [sleeper, *parents[: parents.index(psutil.Process())]]
    assert len(run) >= 4  # the runner, ansible-playbook, its worker, and the task
    relay.freeze()
    wait_for(lambda: not any(map(alive, run)))
    assert "status" not in cluster.fresh(web)


def seen_by(cluster, obj, folder, load, expressions, *tasks, **entry):
    """The value of each Jinja expression in a run for the object."""
    values = {key: f"{{{{ {expression} }}}}" for key, expression in expressions.items()}
    write = {"copy": {"content": "{{ seen | to_json }}", "dest": str(folder / "seen")}, "vars": {"seen": values}}
    [obj] = cluster.apply(obj)
    operator = load(playbook=playbook(folder, *tasks, write), **entry)
    cluster.serve(operator, "a", namespaces=[obj["metadata"]["namespace"]])
    becomes(cluster, obj, "Successful")
    return json.loads((folder / "seen").read_text())


def test_keys_have_the_operator_sdks_names_and_the_projects_jinja_extensions_stay_on(cluster, ns, load, tmp_path):
    (tmp_path / "ansible.cfg").write_text("[defaults]\njinja2_extensions = jinja2.ext.do,jinja2.ext.loopcontrols\n")
    (tmp_path / "port.j2").write_text("{% do [].append(1) %}{{ tls.grpc_port }}")
    spec = {"vCPU": 2, "tls": {"gRPCPort": 90}, "pools": [{"vCPU": 4}], "env": {"DATABASE_URL": "{{ 6 * 7 }}"}}
    expected = {
        "[vcpu, tls.grpc_port, pools[0].vcpu]": [2, 90, 4],
        "[v_cpu is defined, tls.g_rpc_port is defined]": [False, False],
        "env | dict2items": [{"key": "_database__url", "value": "{{ 6 * 7 }}"}],
        "[lookup('template', 'port.j2') | int]": [90],
    }
    assert seen_by(cluster, app(ns, **spec), tmp_path, load, {each: each for each in expected}) == expected


def test_a_run_is_set_up_as_in_the_operator_sdks_image(cluster, ns, load, tmp_path):
    role = tmp_path / ".ansible/collections/ansible_collections/acme/ops/roles/web"
    (role / "tasks").mkdir(parents=True)
    (role / "tasks/main.yml").write_text("- set_fact: {ran: [collection]}")
    tasks = [{"import_role": {"name": "acme.ops.web"}}]
    tasks += [{"set_fact": {"ran": f"{{{{ ran + ['{each}'] }}}}"}, "when": each} for each in ("secret_name", "empty")]
    obj = app(ns, labels={"team": "a"}, secretName="keys", empty="")
    expressions = {"ran": "ran", "verbosity": "ansible_verbosity", "metadata": "_drivers_shardctl_io_app.metadata"}
    (tmp_path / "nothing.j2").write_text("{% for label in [] %}{{ label }}{% endfor %}")
    expressions["nothing"] = "lookup('template', 'nothing.j2') | indent(4)"
    seen = seen_by(cluster, obj, tmp_path, load, expressions, *tasks)
    assert (seen["ran"], seen["verbosity"], seen["nothing"]) == (["collection", "secret_name"], 2, "")
    assert seen["metadata"]["labels"] == {"team": "a"} and "apps.shardctl.io" not in json.dumps(seen["metadata"])


def test_ansible_inventory_replaces_the_default_inventory(cluster, ns, load, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ANSIBLE_INVENTORY", "inventory")
    with pytest.raises(BadInput, match="ANSIBLE_INVENTORY names inventory, which does not exist"):
        cluster.serve(load(role=ROLE), "a", namespaces=[ns])
    (tmp_path / "inventory/group_vars").mkdir(parents=True)
    (tmp_path / "inventory/hosts").write_text("[near]\nlocalhost ansible_connection=local\n[far]\nfar-one\n")
    (tmp_path / "inventory/group_vars/near.yml").write_text("zone: eu")
    python = {"command": "{{ ansible_python_interpreter }} -c 'import kubernetes'"}
    seen = seen_by(cluster, app(ns), tmp_path, load, {"zone": "zone", "far": "groups.far"}, python)
    assert seen == {"zone": "eu", "far": ["far-one"]}


def test_each_task_is_logged_as_it_ends_and_its_output_only_on_request(cluster, ns, watches, tmp_path):
    secret = manifest(SECRET, "keys", ns, stringData={"key": "{{ 'made-' + 'up-key' }}", "pin": "{{ 'q' * 3 }}"})
    tasks = [
        {"name": "Early", "debug": {"msg": "{{ 'made-' + 'up-key' }} at level {{ ansible_verbosity }}"}},
        {"name": "Hidden", "debug": {"msg": "{{ 'not-' + 'for-logs' }}"}, "no_log": True, "loop": [1]},
        {"name": "Wait", "wait_for": {"path": str(tmp_path / "go")}},
        {"name": "Store", "kubernetes.core.k8s": {"definition": secret}, "diff": True},
    ]
    loud = app(ns, "loud")
    loud["metadata"]["annotations"] = {"ansible.sdk.operatorframework.io/verbosity": "4"}
    [loud] = cluster.apply(loud)
    run = ["run", watches(playbook=playbook(tmp_path, *tasks)), "--operator=apps", "--shard=a", f"--namespaces={ns}"]
    instance = cluster.start(*run)
    instance.wait_for_line("task=Hidden", "outcome=ok")
    assert "task=Wait" not in instance.output
    (tmp_path / "go").touch()
    becomes(cluster, loud, "Successful")
    instance.wait_for_line("task=Store", "outcome=changed")
    instance.wait_for_line("task=Early", "<withheld> at level 4")
    [quiet] = cluster.apply(app(ns, "quiet"))
    becomes(cluster, quiet, "Successful")
    assert not [line for line in instance.output.splitlines() if "quiet" in line and "output=" in line]
    assert not [each for each in ("made-up-key", "not-for-logs", "qqq", "cXFx") if each in instance.output]


def test_a_task_sends_a_metric_once_the_port_is_free(cluster, ns, load, tmp_path, monkeypatch, capsys):
    with socket.create_server(("127.0.0.1", 0)) as other:
        monkeypatch.setattr(metrics, "PORT", other.getsockname()[1])
        body = {"name": "apps_greeted", "description": "Greetings.", "counter": {"increment": True, "add": None}}
        send = {"url": f"http://127.0.0.1:{metrics.PORT}/metrics", "method": "POST", "body_format": "json"}
        [web] = cluster.apply(app(ns, greet=False))
        task = {"uri": send | {"body": body}, "when": "greet"}
        cluster.serve(load(playbook=playbook(tmp_path, task)), "a", namespaces=[ns])
        becomes(cluster, web, "Successful")
    assert "osdk_metric's port is in use by another process" in capsys.readouterr().err
    cluster.patch(web, {"spec": {"greet": True}})
    becomes(cluster, web, "Successful")
    assert REGISTRY.get_sample_value("apps_greeted") == 1


def test_a_broken_ansible_cfg_is_refused_at_the_start(cluster, load, tmp_path):
    (tmp_path / "ansible.cfg").write_text("gathering = explicit")
    with pytest.raises(BadInput, match=r"Ansible cannot start: .*ansible\.cfg"):
        cluster.serve(load(role=ROLE), "a", selector="team=a")
