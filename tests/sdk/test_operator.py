import pytest

from shardctl import Operator, Requeue, Watch
from shardctl.model.errors import BadInput
from shardctl.sdk.operator import check_complete
from tests.kit import SITE
from tests.probe import nothing


def twice(register, hook):
    register(hook)
    register(hook)


async def one_argument(obj):
    pass


async def lifespan(reader):
    yield


MISTAKES = {
    "Declare it with `async def`": lambda op: op.resource(*SITE).reconcile(lambda obj, ctx: None),
    "Make it take (obj, ctx)": lambda op: op.resource(*SITE).finalize(one_argument),
    "has a reconcile hook already": lambda op: twice(op.resource(*SITE).reconcile, nothing),
    "has no reconcile hook": lambda op: (op.resource(*SITE), check_complete(op)),
    "has no kinds": check_complete,
    "declares Site twice": lambda op: (op.resource(*SITE), op.resource("demo.shardctl.io/v2", "Site")),
    "Give its apiVersion and kind": lambda op: op.resource("Site", "demo.shardctl.io/v1"),
    "takes a list of pairs": lambda op: op.resource(*SITE, owns=("apps/v1", "Deployment")),
    "Give 'namespace' or 'cluster'": lambda op: op.resource(*SITE, singleton=True),
    "Write ['old/finalizer']": lambda op: op.resource(*SITE, previous_finalizers="old/finalizer"),
    "The selector of Site is empty": lambda op: op.resource(*SITE, selector=" "),
    "does not parse": lambda op: Watch("v1", "Secret", labels="a b"),
    "positive number of seconds": lambda op: op.resource(*SITE, resync="5m"),
    "Requeue's after is -1": lambda op: Requeue(after=-1),
    "yields once": lambda op: op.lifespan(one_argument),
    "has a lifespan hook already": lambda op: twice(op.lifespan, lifespan),
    "not a valid operator name": lambda op: Operator("My.Operator"),
}


@pytest.mark.parametrize("remedy", MISTAKES)
def test_a_mistake_in_a_declaration_says_what_to_change(remedy):
    with pytest.raises(BadInput) as caught:
        MISTAKES[remedy](Operator("sites"))
    assert remedy in str(caught.value)
