import random

from shardctl.commands.listing import verdicts
from shardctl.model.assign import judge
from shardctl.model.objects import StoredObject
from shardctl.model.progress import last_edit
from tests import kit
from tests.model import random_shards
from tests.model.random_shards import NAMED, SITE, ZONE, every_labelling


def test_judging_many_objects_agrees_with_judging_each():
    rng, owned = random.Random(0), 0
    objects = [
        StoredObject.of(kind, kit.site(name, namespace, {"region": rng.choice(NAMED)}, **labels))
        for kind, namespace in [(SITE, "example"), (SITE, "true"), (ZONE, None)]
        for name in NAMED[:2]
        for labels in every_labelling(["a", "b"])
    ]
    for _ in range(50):
        shards = [random_shards.shard(rng, name, ["a", "b"], percent=rng.choice([50, 100])) for name in "pqrs"]
        expected = [(obj, judge(obj, shards)) for obj in objects]
        assert list(verdicts(objects, shards)) == expected
        owned += sum(verdict.assigned is not None for _, verdict in expected)
    assert owned > 100


def test_a_status_write_is_no_edit():
    writes = [{"time": "2030-01-02T00:00:00Z"}, {"time": "2030-01-03T00:00:00Z", "subresource": "status"}]
    obj = StoredObject.of(SITE, {"metadata": {"creationTimestamp": "2030-01-01T00:00:00Z", "managedFields": writes}})
    assert last_edit(obj).day == 2
