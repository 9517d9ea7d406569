"""A kind with two versions, in an API group of its own."""

import json

from pydantic import BaseModel, Field, SecretStr

from shardctl import Operator
from shardctl.sdk.crd import crd_of
from tests.kit import manifest, unique

UNKNOWN_FLAVORS = ("broken",)


class Port(BaseModel):
    name: str
    number: int = 80
    protocol: str = "TCP"


class Spec(BaseModel):
    replicas: int = Field(1, ge=1)
    engine: str
    region: str | None = None
    tier: str = "basic"
    password: SecretStr | None = None
    ports: list[Port] = Field(default_factory=list)
    disk: str = Field("ssd", frozen=True)


class OldPort(BaseModel):
    name: str
    number: int = 80


class Old(BaseModel):
    size: int = 1
    flavor: str
    password: SecretStr | None = None
    ports: list[OldPort] = Field(default_factory=list)
    disk: str = "ssd"
    legacy: str | None = None


class Status(BaseModel):
    ready_replicas: int = 0
    shard: str = ""


class OldStatus(BaseModel):
    ready: int = 0


def up(old):
    if old.flavor in UNKNOWN_FLAVORS:
        raise ValueError("no such flavor")
    ports = [Port(**port.model_dump()) for port in old.ports]
    return Spec(replicas=old.size, engine=old.flavor, password=old.password, ports=ports, disk=old.disk)


def down(spec):
    ports = [OldPort(name=port.name, number=port.number) for port in spec.ports]
    return Old(size=spec.replicas, flavor=spec.engine, password=spec.password, ports=ports, disk=spec.disk)


class Caches:
    def __init__(self, *, versions=True, **options):
        self.operator = Operator(unique("caches"))
        self.group = f"{self.operator.name}.example.com"
        self.new, self.old = ((f"{self.group}/{version}", "Cache") for version in ("v1", "v1alpha1"))
        self.resource = self.operator.resource(*self.new, spec=Spec, status=Status, **options)
        if versions:
            self.resource.version(
                "v1alpha1",
                spec=Old,
                up=up,
                down=down,
                status=OldStatus,
                status_up=lambda old: Status(ready_replicas=old.ready),
                status_down=lambda status: OldStatus(ready=status.ready_replicas),
            )

    @property
    def crd(self):
        return crd_of(self.resource)

    @property
    def first_crd(self):
        """The CRD of the release that had only v1alpha1."""
        return crd_of(Operator("first").resource(*self.old, spec=Old, status=OldStatus))

    def at_new(self, ns, name="web", labels=None, **spec):
        return manifest(self.new, name, ns, labels, spec={"engine": "redis"} | spec)

    def at_old(self, ns, name="web", labels=None, **spec):
        return manifest(self.old, name, ns, labels, spec={"flavor": "redis"} | spec)


def kubectl(cluster, command, obj):
    return cluster.kubectl(*command.split(), "-f", "-", input=json.dumps(obj))
