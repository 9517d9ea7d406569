"""A kopf operator with a timer, which says in which process it ticks."""

import os

import kopf

SITES = "demo.shardctl.io", "v1", "sites"


@kopf.on.startup()
def configure(settings, **_):
    settings.posting.enabled = False
    settings.watching.initial_streaming = bool(os.environ.get("STREAMING"))


@kopf.on.event(*SITES)
async def seen(type, name, spec, status, patch, **_):
    print(f"event {type} {name}", flush=True)
    if type != "DELETED" and status != (wanted := {"servedBy": os.environ["NAME"], "edit": spec["edit"]}):
        patch.status.update(wanted)


@kopf.timer(*SITES, interval=0.2)
async def tick(name, **_):
    print(f"tick {name} {os.getpid()}", flush=True)
