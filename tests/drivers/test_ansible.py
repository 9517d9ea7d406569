import json

import psutil
import yaml

from shardctl import Requeue
from shardctl.testing import wait_for
from tests.drivers.apps import PARTITION, ROLE, alive, app, becomes, recorded
from tests.kit import CONFIG_MAP, SECRET, condition, manifest


def playbook(folder, *tasks):
    (folder / "play.yml").write_text(yaml.safe_dump([{"hosts": "localhost", "gather_facts": False, "tasks": tasks}]))
    return "play.yml"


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


def test_losing_the_lease_ends_the_run_and_all_that_it_started(cluster, ns, load, tmp_path):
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
