import secrets
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta
from typing import Any

import aiohttp
from pydantic import BaseModel, Field

from shardctl import AdmissionContext, Context, Invalid, Object, Operator, Reader, Watch


class Spec(BaseModel):
    storage_class: str = Field(description="Where the data is kept.")
    replicas: int = Field(default=1, ge=1, description="How many servers.")


class Status(BaseModel):
    shard: str = ""
    compacted_at: datetime | None = None


Database = Object[Spec, Status]
Manifest = dict[str, Any]
RBAC = "rbac.authorization.k8s.io/v1"

operator = Operator("databases")
databases = operator.resource(
    "example.com/v1",
    "Database",
    spec=Spec,
    status=Status,
    owns=[("apps/v1", "StatefulSet"), ("v1", "Service"), ("v1", "Secret"), ("batch/v1", "Job"), (RBAC, "ClusterRole")],
    reads=[("storage.k8s.io/v1", "StorageClass"), Watch("v1", "Secret", fields="metadata.name=licence")],
    printer_columns={
        "Team": "metadata.labels.team",
        "Shard": "status.shard",
        "Ready": 'status.conditions[?(@.type=="Ready")].status',
        "Reason": 'status.conditions[?(@.type=="Ready")].reason',
    },
)


@operator.lifespan
async def lifespan(reader: Reader) -> AsyncIterator[dict[str, aiohttp.ClientSession]]:
    yield {}  # ctx.state: the open connections, by the uid of their Database


@databases.validate
async def validate(db: Database, ctx: Context) -> None:
    if db.spec.replicas % 2 == 0:
        raise Invalid("replicas must be odd, so that there is always a majority.")


@databases.reconcile
async def reconcile(db: Database, ctx: Context) -> None:
    name, namespace, uid = db.name, db.namespace, db.uid
    await ctx.set_status(Status(shard=ctx.shard))
    # A read that finds nothing is remembered: this runs again when the object appears.
    if not await ctx.get("v1", "Secret", "licence", ctx.home):
        return await ctx.set_condition("Ready", False, "NoLicence", f"Create the Secret {ctx.home}/licence.")
    if not await ctx.get("storage.k8s.io/v1", "StorageClass", db.spec.storage_class):
        return await ctx.set_condition("Ready", False, "NoStorageClass", "Create it, or name another.")

    pods = {"database": name}
    await ctx.ensure(child("v1", "Secret", name, stringData={"COUCHDB_PASSWORD": secrets.token_urlsafe()}))
    await ctx.apply(child("v1", "Service", name, spec={"selector": pods, "ports": [{"port": 5984}]}))
    servers = await ctx.apply(child("apps/v1", "StatefulSet", name, spec=stateful_set(name, db.spec, pods)))
    rule = {"apiGroups": ["example.com"], "resources": ["databases"], "resourceNames": [name], "verbs": ["get"]}
    await ctx.apply(child(RBAC, "ClusterRole", f"database:{namespace}:{name}", rules=[rule]))
    await ctx.prune()

    if uid not in ctx.state:
        ctx.state[uid] = aiohttp.ClientSession(f"http://{name}.{namespace}:5984")
        await ctx.event("Connected", f"Shard {ctx.shard} looks after this database.")
    ready = servers.get("status", {}).get("readyReplicas", 0) >= db.spec.replicas
    return await ctx.set_condition("Ready", ready, "Running" if ready else "Starting")


@databases.timer(every=5)
async def compact(db: Database, ctx: Context) -> None:
    now, last = datetime.now(UTC), db.status.compacted_at
    if db.uid in ctx.state and (last is None or now - last > timedelta(days=1)):
        await ctx.create(compaction(db.name))
        await ctx.set_status(Status(compacted_at=now))


@databases.handover
@databases.finalize
async def disconnect(db: Database, ctx: Context) -> None:
    if connection := ctx.state.pop(db.uid, None):
        await connection.close()
        ctx.log.info("disconnected")


def child(api_version: str, kind: str, name: str, **body: Any) -> Manifest:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **body}


def compaction(name: str) -> Manifest:
    url = f"http://admin:$(COUCHDB_PASSWORD)@{name}:5984/{name}/_compact"
    curl = {"name": "curl", "image": "curlimages/curl", "args": ["--json", "", url]}
    pod = {"restartPolicy": "Never", "containers": [curl | {"envFrom": [{"secretRef": {"name": name}}]}]}
    spec = {"ttlSecondsAfterFinished": 3600, "template": {"spec": pod}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"generateName": f"{name}-compact-"}, "spec": spec}


def stateful_set(name: str, spec: Spec, pods: dict[str, str]) -> Manifest:
    server = {
        "name": "couchdb",
        "image": "couchdb:3",
        "env": [{"name": "COUCHDB_USER", "value": "admin"}],
        "envFrom": [{"secretRef": {"name": name}}],
        "volumeMounts": [{"name": "data", "mountPath": "/opt/couchdb/data"}],
    }
    disk = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return {
        "replicas": spec.replicas,
        "serviceName": name,
        "selector": {"matchLabels": pods},
        "template": {"metadata": {"labels": pods}, "spec": {"containers": [server]}},
        "volumeClaimTemplates": [
            {"metadata": {"name": "data"}, "spec": disk | {"storageClassName": spec.storage_class}}
        ],
    }


class OldSpec(BaseModel):
    disk: str


def up(old: OldSpec) -> Spec:
    return Spec(storage_class=old.disk)


def down(spec: Spec) -> OldSpec:
    return OldSpec(disk=spec.storage_class)


databases.version("v1alpha1", spec=OldSpec, up=up, down=down)


@databases.admit
async def never_shrink(new: Database, old: Database | None, ctx: AdmissionContext) -> None:
    if old and new.spec.replicas < old.spec.replicas:
        raise Invalid("A database cannot shrink.")


@databases.default
async def choose_team(new: Database, ctx: AdmissionContext) -> None:
    new.labels.setdefault("team", "a")
