"""An operator whose reconcile fails for each Site that has the label `broken`."""

from shardctl import Operator

operator = Operator("sites")


@operator.resource("demo.shardctl.io/v1", "Site").reconcile
async def reconcile(site, ctx):
    if site["metadata"]["labels"].get("broken"):
        raise ConnectionError("the database does not respond")
