import secrets

import aiohttp

from shardctl import Context, Invalid, Operator, Watch

RBAC = "rbac.authorization.k8s.io/v1"

operator = Operator("databases")
databases = operator.resource(
    "example.com/v1",
    "Database",
    owns=[("apps/v1", "StatefulSet"), ("v1", "Service"), ("v1", "Secret"), (RBAC, "ClusterRole")],
    reads=[("storage.k8s.io/v1", "StorageClass"), Watch("v1", "Secret", fields="metadata.name=licence")],
)


@operator.lifespan
async def lifespan(reader):
    yield {}  # ctx.state: the open connections, by the uid of their Database


@databases.validate
async def validate(db: dict, ctx: Context):
    if db["spec"]["replicas"] % 2 == 0:
        raise Invalid("replicas must be odd, so that there is always a majority.")


@databases.reconcile
async def reconcile(db: dict, ctx: Context):
    name, namespace, uid = (db["metadata"][key] for key in ("name", "namespace", "uid"))
    await ctx.set_status({"shard": ctx.shard})
    # A read that finds nothing is remembered: this runs again when the object appears.
    if not await ctx.get("v1", "Secret", "licence", ctx.home):
        return await ctx.set_condition("Ready", False, "NoLicence", f"Create the Secret {ctx.home}/licence.")
    if not await ctx.get("storage.k8s.io/v1", "StorageClass", db["spec"]["storageClass"]):
        return await ctx.set_condition("Ready", False, "NoStorageClass", "Create it, or name another.")

    pods = {"database": name}
    await ctx.ensure(child("v1", "Secret", name, stringData={"COUCHDB_PASSWORD": secrets.token_urlsafe()}))
    await ctx.apply(child("v1", "Service", name, spec={"selector": pods, "ports": [{"port": 5984}]}))
    servers = await ctx.apply(child("apps/v1", "StatefulSet", name, spec=stateful_set(name, db["spec"], pods)))
    rule = {"apiGroups": ["example.com"], "resources": ["databases"], "resourceNames": [name], "verbs": ["get"]}
    await ctx.apply(child(RBAC, "ClusterRole", f"database:{namespace}:{name}", rules=[rule]))
    await ctx.prune()

    if uid not in ctx.state:
        ctx.state[uid] = aiohttp.ClientSession(f"http://{name}.{namespace}:5984")
        await ctx.event("Connected", f"Shard {ctx.shard} looks after this database.")
    ready = servers.get("status", {}).get("readyReplicas", 0) >= db["spec"]["replicas"]
    return await ctx.set_condition("Ready", ready, "Running" if ready else "Starting")


@databases.handover
@databases.finalize
async def disconnect(db: dict, ctx: Context):
    if connection := ctx.state.pop(db["metadata"]["uid"], None):
        await connection.close()
        ctx.log.info("disconnected")


def child(api_version: str, kind: str, name: str, **body) -> dict:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **body}


def stateful_set(name: str, spec: dict, pods: dict) -> dict:
    server = {
        "name": "couchdb",
        "image": "couchdb:3",
        "env": [{"name": "COUCHDB_USER", "value": "admin"}],
        "envFrom": [{"secretRef": {"name": name}}],
        "volumeMounts": [{"name": "data", "mountPath": "/opt/couchdb/data"}],
    }
    disk = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return {
        "replicas": spec["replicas"],
        "serviceName": name,
        "selector": {"matchLabels": pods},
        "template": {"metadata": {"labels": pods}, "spec": {"containers": [server]}},
        "volumeClaimTemplates": [
            {"metadata": {"name": "data"}, "spec": disk | {"storageClassName": spec["storageClass"]}}
        ],
    }
