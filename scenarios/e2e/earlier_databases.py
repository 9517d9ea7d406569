"""The tutorial's operator as it was before v1. Its one child has an ownerReference to v1alpha1."""

import secrets

from pydantic import BaseModel

from shardctl import Operator


class Spec(BaseModel):
    disk: str


class Status(BaseModel):
    shard: str = ""


operator = Operator("databases")
databases = operator.resource("example.com/v1alpha1", "Database", spec=Spec, status=Status, owns=[("v1", "Secret")])


@databases.reconcile
async def reconcile(db, ctx):
    password = {"COUCHDB_PASSWORD": secrets.token_urlsafe()}
    await ctx.ensure({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": db.name}, "stringData": password})
    await ctx.set_status(Status(shard=ctx.shard))
