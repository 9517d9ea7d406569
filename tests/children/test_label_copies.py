import pytest

from shardctl.children.label_copies import LabelCopies, ParentLabels

PART_OF = "applyset.kubernetes.io/part-of"
APP, TEAM_A, TEAM_B, TRACKED = {"app": "web"}, {"team": "a"}, {"team": "b"}, {PART_OF: "x"}
PARENT = ParentLabels(APP | TEAM_B | TRACKED, frozenset({"team"}))


@pytest.mark.parametrize(
    ("key", "copied"),
    [
        ("team", False),
        (PART_OF, False),
        ("app.kubernetes.io/instance", False),
        ("app.kubernetes.io/managed-by", False),
        ("argocd.argoproj.io/instance", False),
        ("kustomize.toolkit.fluxcd.io/name", False),
        ("helm.toolkit.fluxcd.io/namespace", False),
        ("kapp.k14s.io/app", False),
        ("kustomize.toolkit.fluxcd.io/prune", True),
        ("app.kubernetes.io/name", True),
        ("app.kubernetes.io/part-of", True),
    ],
)
def test_which_labels_are_copied(key, copied):
    assert (key in ParentLabels({key: "x"}, frozenset({"team"})).copyable) is copied


def workload(selector, pods=None, claims=None):
    spec = {"selector": {"matchLabels": selector}, "template": {"metadata": {"labels": pods or selector}}}
    spec["volumeClaimTemplates"] = [{"metadata": {"labels": claims or selector}}]
    return {"kind": "StatefulSet", "metadata": {}, "spec": spec}


def service(selector):
    return {"kind": "Service", "metadata": {}, "spec": {"selector": selector}}


def policy(selector):
    return {"kind": "NetworkPolicy", "metadata": {}, "spec": {"podSelector": {"matchLabels": selector}}}


def secret(labels):
    return {"kind": "Secret", "metadata": {"labels": labels}}


OLD, WHOLE = APP | TEAM_A | TRACKED, PARENT.all
CASES = {
    # The manifest, the stored child, the other children, whether the hook has read ctx.labels, and the result.
    "a new workload": (workload(APP), None, [], True, workload(APP)),
    "a workload keeps what it selects on": (workload(APP), workload(OLD), [], True, workload(OLD)),
    "its pods keep their labels": (workload(APP), workload(APP, OLD), [], True, workload(APP, OLD)),
    "its selector gains nothing": (workload(APP), workload({"a": "b"}), [], True, workload({}, APP, {})),
    "another change is sent": (workload({"app": "x"}), workload(APP), [], True, workload({"app": "x"})),
    "a hook that copies nothing": (workload(APP), workload(OLD), [], False, workload(APP)),
    "the object's own labels": (workload(WHOLE), workload(OLD), [], False, workload(OLD)),
    "a pod's label follows a move": (
        workload(APP, APP | TEAM_B),
        workload(APP, APP | TEAM_A),
        [],
        False,
        workload(APP, APP | TEAM_B),
    ),
    "a Service keeps its pods": (service(APP), service(OLD), [workload(OLD)], True, service(OLD)),
    "so does a NetworkPolicy": (policy(APP), policy(OLD), [workload(OLD)], True, policy(OLD)),
    "it follows pods that are made anew": (service(APP), service(OLD), [workload(APP)], True, service(APP)),
    "its drift is not kept": (service(APP), service(APP | {"team": "x"}), [workload(OLD)], True, service(APP)),
    "it is not narrowed": (policy(APP), policy(APP), [workload(OLD)], True, policy(APP)),
    "an empty one that is meant": (policy({}), None, [workload(OLD)], True, policy({})),
    "a new one finds the pods": (service(WHOLE), None, [workload(OLD)], False, service(APP | TEAM_A)),
    "own labels are not kept": (secret(APP), secret(OLD), [], True, secret(APP)),
    "a whole copy is not tracked": (secret(WHOLE), None, [], False, secret(APP | TEAM_B)),
    "a label that is meant stays": (secret(TRACKED), None, [], False, secret(TRACKED)),
}


@pytest.mark.parametrize("case", CASES)
def test_copies_are_fitted_to_the_children_that_exist(case):
    manifest, live, siblings, read, fitted = CASES[case]
    assert LabelCopies(PARENT, read, frozenset(), lambda: siblings).fitted(manifest, live) == fitted


@pytest.mark.parametrize(
    ("manifest", "live", "siblings", "fitted"),
    [
        (workload({}, claims=APP), None, [], workload(TEAM_B, claims=APP)),
        (workload({}), workload(TEAM_A), [], workload(TEAM_A)),
        (service({}), None, [], service(TEAM_B)),
        (service({}), None, [workload(TEAM_A)], service(TEAM_A)),
        (policy({}), policy(TEAM_A), [], policy(TEAM_A)),
        (policy({}), policy({}), [workload(TEAM_A)], policy({})),
    ],
)
def test_a_selector_is_not_emptied_when_every_label_is_left_out(manifest, live, siblings, fitted):
    parent = ParentLabels(TEAM_B | TRACKED, frozenset({"team"}))
    assert LabelCopies(parent, True, frozenset(), lambda: siblings).fitted(manifest, live) == fitted
