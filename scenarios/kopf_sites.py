"""A kopf operator that knows nothing of shardctl. It serves the Sites that SELECTOR selects."""

import os

import kopf


@kopf.on.startup()
def configure(settings, **_):
    settings.watching.label_selectors["demo.shardctl.io", "sites"] = os.environ["SELECTOR"]
    settings.posting.enabled = False


@kopf.on.event("demo.shardctl.io", "v1", "sites")
async def seen(type, name, status, patch, logger, **_):
    if type != "DELETED" and status.get("servedBy") != os.environ["NAME"]:
        logger.info(f"serving {name}")
        patch.status["servedBy"] = os.environ["NAME"]
