"""The one rule on whose child an object is, and what follows from it."""

from dataclasses import replace

import pytest

from shardctl.children.metadata import Cleanup, cleanup_of, is_left_to_finalizer, metadata_patch
from shardctl.children.orphaning import Write, orphans
from shardctl.children.parentage import ChildOwnership, Parent, parent_label_of, whose
from shardctl.children.propagation import Propagation, propagation_of, rules_out_orphan
from shardctl.model.names import keys_of, without_operator_labels
from shardctl.model.objects import Kind, StoredObject
from shardctl.model.shard import Shard
from tests.kit import shard

KEYS, SITE = keys_of("sites"), Kind("demo.shardctl.io/v1", "Site", "sites")
MAP, SECRET = Kind("v1", "ConfigMap", "configmaps"), Kind("v1", "Secret", "secrets")
US, THEN, LATER = KEYS.prefix, "2030-01-01T00:00:00Z", "2030-01-01T00:00:09Z"
REF = {"apiVersion": SITE.api_version, "kind": "Site", "name": "web", "uid": "u", "controller": True}
POD = {"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "p"}
CONTROLLER = POD | {"controller": True}
OTHER_LABEL = {"mail.shardctl.io/parent": "x"}


def label_in(namespace, name="web"):
    return parent_label_of(SITE.group_kind, (namespace, name))


def parent(propagation=None, **metadata):
    obj = StoredObject.of(SITE, {"metadata": {"name": "web", "namespace": "shop", "uid": "u", **metadata}})
    return Parent(obj, KEYS, label_in("shop"), "a.0", propagation)


def child(*writes, namespace="shop", name="c", kind=MAP, **more):
    """Each write is a manager, with the labels and then the ownerReferences that it wrote."""
    metadata = {"name": name, "namespace": namespace, "labels": {}, "ownerReferences": [], "managedFields": [], **more}
    for manager, labels, *references in writes:
        metadata["labels"] |= labels
        metadata["ownerReferences"] += references
        owned = {
            "f:labels": {f"f:{key}": {} for key in labels},
            "f:ownerReferences": {f'k:{{"uid":"{each["uid"]}"}}': {} for each in references},
        }
        metadata["managedFields"].append({"manager": manager, "fieldsV1": {"f:metadata": owned}})
    return StoredObject.of(kind, {"metadata": metadata})


TRACKING_LABELS = parent().tracking_labels
SEALED = TRACKING_LABELS | {KEYS.seal: parent().seal(child())}
SHARDS = [Shard.from_manifest(each) for each in (shard("old", namespaces=["x", "y"]), shard("wide"))]


def from_backup(partition, label):
    return "restore", {KEYS.partition: partition, KEYS.parent: label}


OWNERSHIPS = {
    "applied": (child((US, TRACKING_LABELS, REF)), ChildOwnership.OURS),
    "applied far away": (child((US, TRACKING_LABELS), namespace="far"), ChildOwnership.OURS),
    "applied for an earlier parent of this name": (
        child((US, TRACKING_LABELS, REF | {"uid": "old"})),
        ChildOwnership.OURS,
    ),
    "applied, and shared since": (child((US, TRACKING_LABELS, REF), ("other", {}, POD)), ChildOwnership.OURS),
    "applied with a controller": (child((US, TRACKING_LABELS, CONTROLLER)), ChildOwnership.OURS),
    "applied with the tracking labels that its parent has": (
        child((US, TRACKING_LABELS | OTHER_LABEL)),
        ChildOwnership.OURS,
    ),
    "made by a program": (child(("helm", SEALED)), ChildOwnership.OURS),
    "made by a program under 0.1.0, with its reference": (
        child(("shardctl", TRACKING_LABELS, REF)),
        ChildOwnership.OURS,
    ),
    "made by a program under 0.1.0, far away": (
        child(("shardctl", TRACKING_LABELS), namespace="far"),
        ChildOwnership.UNPROVEN,
    ),
    "made by Helm under 0.1.0": (child(("helm", TRACKING_LABELS, REF)), ChildOwnership.UNPROVEN),
    "a copy": (child(("other", TRACKING_LABELS)), ChildOwnership.UNPROVEN),
    "a copy with our reference": (child(("other", TRACKING_LABELS, REF)), ChildOwnership.UNPROVEN),
    "a copy that 0.1.0 relabeled": (
        child(("other", TRACKING_LABELS), (US, {KEYS.partition: "a.0"}, REF)),
        ChildOwnership.UNPROVEN,
    ),
    "a seal under another name": (child(("shardctl", SEALED, REF), name="d"), ChildOwnership.UNPROVEN),
    "a seal in another namespace": (child(("other", SEALED), namespace="far"), ChildOwnership.UNPROVEN),
    "a seal on another kind": (child(("other", SEALED), kind=SECRET), ChildOwnership.UNPROVEN),
    "a copy with a controller": (child(("other", TRACKING_LABELS, CONTROLLER)), ChildOwnership.FOREIGN),
    "a copy with an owner": (child(("other", TRACKING_LABELS, POD)), ChildOwnership.FOREIGN),
    "a copy by another operator": (child(("mail.shardctl.io", TRACKING_LABELS | OTHER_LABEL)), ChildOwnership.FOREIGN),
    "ours, and controlled by another since": (
        child((US, TRACKING_LABELS), ("other", {}, CONTROLLER)),
        ChildOwnership.FOREIGN,
    ),
    "ours, and labeled by another operator since": (
        child((US, TRACKING_LABELS), ("other", OTHER_LABEL)),
        ChildOwnership.FOREIGN,
    ),
    "a sibling's": (child((US, {KEYS.parent: label_in("shop", "api")})), ChildOwnership.FOREIGN),
    "a namesake's in another group": (
        child((US, TRACKING_LABELS), ("o", {}, REF | {"apiVersion": "o/v1", "uid": "o"})),
        ChildOwnership.FOREIGN,
    ),
    "a sibling's, with us as an owner": (
        child((US, {KEYS.parent: "x"}, REF | {"controller": False})),
        ChildOwnership.FOREIGN,
    ),
    "ours, with its tracking label edited": (
        child((US, {}, REF), ("other", {KEYS.parent: "x"})),
        ChildOwnership.ADOPTABLE,
    ),
    "an earlier operator's": (child(("sdk", {}, REF)), ChildOwnership.ADOPTABLE),
    "referring to us, and controlled by another": (
        child(("o", {}, REF | {"controller": None}, CONTROLLER)),
        ChildOwnership.FOREIGN,
    ),
    "restored from another shard": (child(from_backup("old.0", label_in("y"))), ChildOwnership.ADOPTABLE),
    "restored under another name": (child(from_backup("old.0", label_in("y", "api"))), ChildOwnership.FOREIGN),
    "restored from outside the shard in its label": (
        child(from_backup("old.0", label_in("z"))),
        ChildOwnership.FOREIGN,
    ),
    "within the scope of the shard in its label": (
        child(from_backup("old.0", label_in("y")), namespace="x"),
        ChildOwnership.FOREIGN,
    ),
    "of a shard that covers every namespace": (child(from_backup("wide.0", label_in("y"))), ChildOwnership.FOREIGN),
    "of a shard that is gone": (child(from_backup("gone.0", label_in("y"))), ChildOwnership.FOREIGN),
    "cluster-scoped, of another shard": (
        child(from_backup("old.0", label_in("y")), namespace=""),
        ChildOwnership.FOREIGN,
    ),
    "nobody's": (child(), ChildOwnership.FREE),
}


@pytest.mark.parametrize("case", OWNERSHIPS)
def test_whose_child_it_is(case):
    obj, ownership = OWNERSHIPS[case]
    verdict = whose(obj, parent(), SHARDS)
    assert verdict.ownership is ownership
    assert bool(verdict.reason) == (ownership is not ChildOwnership.OURS)


def test_a_seal_is_part_of_the_stored_format():
    assert SEALED[KEYS.seal] == "c15d87b1a72da39a75feee89fb25f131"


@pytest.mark.parametrize(
    ("obj", "cleanup"),
    [
        (child(), Cleanup.REFERENCE),
        (child(namespace="far"), Cleanup.FINALIZER),
        (child(namespace=""), Cleanup.FINALIZER),
        (child(kind=SECRET, name="sh.helm.release.v1.web.v1"), Cleanup.FINALIZER),
        (child((US, {KEYS.orphaned: "true"}), namespace=""), Cleanup.NONE),
        (child(annotations={"helm.sh/resource-policy": " Keep"}), Cleanup.NONE),
    ],
)
def test_what_deletes_a_child(obj, cleanup):
    assert cleanup_of(obj, parent()) is cleanup


def listed_by(manager, obj):
    """The object, as it is if that manager wrote its first ownerReference."""
    whole = obj.to_dict()
    entry = {"manager": manager, "fieldsV1": {"f:metadata": {"f:ownerReferences": {".": {}}}}}
    whole["metadata"]["managedFields"].append(entry)
    return StoredObject.of(obj.kind, whole)


@pytest.mark.parametrize(
    ("obj", "cleanup"),
    [
        (child(), Cleanup.REFERENCE),  # the body of a POST
        (child(("shardctl", SEALED, REF), uid="c"), Cleanup.REFERENCE),
        (child(("ansible", {}, REF), (US, SEALED), uid="c"), Cleanup.REFERENCE),  # the task has named the parent
        (listed_by("shardctl", child((US, SEALED, REF), uid="c")), Cleanup.REFERENCE),  # we have corrected a POST's
        (
            child((US, TRACKING_LABELS, REF), uid="c", annotations={KEYS.applied: "x"}),
            Cleanup.REFERENCE,
        ),  # by ctx.apply
        (child((US, SEALED), uid="c"), Cleanup.NONE),  # applied on the server
        (listed_by(US, child((US, SEALED, REF), uid="c")), Cleanup.NONE),  # the same, under an earlier version
        (child(("before-first-apply", SEALED, REF), uid="c"), Cleanup.NONE),  # the same, applied with only a name
        (child(("before-first-apply", {}, REF | {"controller": None}), uid="c"), Cleanup.REFERENCE),  # the SDK's
        (child(("shardctl", SEALED), uid="c"), Cleanup.NONE),  # its reference was removed by hand
        (child(("shardctl", SEALED), uid="c", namespace="far"), Cleanup.NONE),
        (child(("shardctl", SEALED), uid="c", namespace=""), Cleanup.NONE),
    ],
)
def test_with_sdk_ownership_only_a_reference_from_the_program_deletes_a_child(obj, cleanup):
    assert cleanup_of(obj, replace(parent(), sdk_ownership=True)) is cleanup


@pytest.mark.parametrize("policy", [None, *Propagation])
def test_a_child_gets_a_reference_only_where_that_deletes_it_no_sooner_than_was_asked(policy):
    patch = metadata_patch(child((US, TRACKING_LABELS)), parent(policy, finalizers=[KEYS.finalizer]), proven=True)
    assert bool(patch) == (policy in (None, Propagation.BACKGROUND))


@pytest.mark.parametrize(
    ("references", "made", "proves", "left"),
    [([REF], THEN, True, False), ([], THEN, False, False), ([REF], LATER, False, False), ([], LATER, False, True)],
)
def test_what_a_child_beside_a_terminating_parent_shows(references, made, proves, left):
    dying, obj = (
        parent(deletionTimestamp="2030-01-01T00:00:05Z"),
        child((US, TRACKING_LABELS, *references), creationTimestamp=made),
    )
    assert (rules_out_orphan(obj, dying.obj), is_left_to_finalizer(obj, dying)) == (proves, left)


@pytest.mark.parametrize(
    ("finalizers", "annotation", "known", "policy"),
    [
        ([], "", None, "Unknown"),
        (["orphan"], "", None, "Orphan"),
        (["foregroundDeletion"], "", Propagation.BACKGROUND, "Foreground"),
        ([], "Orphan/u", Propagation.BACKGROUND, "Orphan"),
        (["orphan"], "Background/u", None, "Orphan"),
        ([], "Background/u", None, "Background"),
        ([], "Background/an-earlier-uid", None, "Unknown"),
    ],
)
def test_the_policy_of_a_deletion(finalizers, annotation, known, policy):
    metadata = {"finalizers": finalizers, "annotations": {KEYS.propagation: annotation}}
    assert propagation_of(parent(deletionTimestamp=THEN, **metadata).obj, KEYS, known) == policy
    assert propagation_of(parent(**metadata).obj, KEYS, known) is None


def step(op, path="", value=None):
    return [{"op": op, "path": f"/metadata/ownerReferences{path}", "value": value}]


@pytest.mark.parametrize(
    ("write", "given", "near", "far"),
    [
        (Write.MERGE, {"labels": None}, None, None),
        (Write.MERGE, {"ownerReferences": None}, True, True),
        (Write.MERGE, {"ownerReferences": [POD]}, True, True),
        (Write.MERGE, {"ownerReferences": [POD, REF]}, False, False),
        (Write.STRATEGIC, {"ownerReferences": [POD]}, None, None),
        (Write.STRATEGIC, {"ownerReferences": [{"$patch": "delete", "uid": "p"}]}, None, None),
        (Write.STRATEGIC, {"ownerReferences": [{"$patch": "delete", "uid": "u"}]}, True, True),
        (Write.STRATEGIC, {"ownerReferences": [{"$patch": "replace"}, POD]}, True, True),
        (Write.APPLY, {}, None, None),
        (Write.APPLY, {"ownerReferences": [POD]}, None, None),
        (Write.APPLY, {"ownerReferences": []}, True, True),
        (Write.PUT, {}, None, None),
        (Write.PUT, {"resourceVersion": "1"}, True, None),
        (Write.PUT, {"resourceVersion": "1", "annotations": {"meta.helm.sh/release-name": "web"}}, None, None),
        (Write.PUT, {"ownerReferences": [POD]}, True, None),
        (Write.PUT, {"ownerReferences": []}, True, True),
        (Write.JSON_PATCH, step("remove"), True, True),
        (Write.JSON_PATCH, step("remove", "/0"), None, None),
        (Write.JSON_PATCH, step("remove", "/1"), True, None),
        (Write.JSON_PATCH, step("remove", "/0") * 2, True, None),
        (Write.JSON_PATCH, step("replace", "/1", POD), True, None),
        (Write.JSON_PATCH, step("test", "/1", POD), None, None),
        (Write.JSON_PATCH, step("add", "/-", REF), None, False),
        (Write.JSON_PATCH, step("remove") + step("add", "", [REF]), False, False),
        (Write.JSON_PATCH, [1, {"op": "add"}], None, None),
    ],
)
def test_which_writes_orphan_a_child(write, given, near, far):
    body = given if write is Write.JSON_PATCH else {"metadata": given}
    children = child((US, TRACKING_LABELS, POD, REF)), child((US, TRACKING_LABELS, POD), namespace="far")
    assert [orphans(write, body, each, parent()) for each in children] == [near, far]


def test_labels_lose_the_tracking_labels_of_every_operator_and_nothing_else():
    mine = {"team": "a", "demo.shardctl.io/tier": "gold"}
    assert without_operator_labels(mine | SEALED | OTHER_LABEL | {KEYS.claim: "a.0"}) == mine
