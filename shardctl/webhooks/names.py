"""The objects that the webhook reads and writes in a cluster, and the address at which the API server calls it."""

import contextlib
from dataclasses import dataclass

from yarl import URL

from shardctl.model.errors import BadInput
from shardctl.model.names import keys_of
from shardctl.model.objects import Json, Kind
from shardctl.sdk.declaration import Declaration
from shardctl.sdk.operator import Operator

_ADMISSION = "admissionregistration.k8s.io/v1"
MUTATING = Kind(_ADMISSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", namespaced=False)
VALIDATING = Kind(_ADMISSION, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations", namespaced=False)
CRD = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", False, has_status=True)
SECRET = Kind("v1", "Secret", "secrets")
# The annotation that holds the fields which an object's version has no place for. Objects store it.
KEPT_FIELDS = "shardctl.io/kept-fields"


def configuration_name(operator: str) -> str:
    return keys_of(operator).prefix


def field_manager(operator: str) -> str:
    return f"webhook.{keys_of(operator).prefix}"


def secret_name(operator: str) -> str:
    return f"{operator}-webhook-tls"


def served_resources(operator: Operator) -> list[Declaration]:
    found: list[Declaration] = [resource for resource in operator.resources if resource.needs_webhook]
    if not found:
        raise BadInput(
            f"The operator {operator.name} needs no webhook: none of its kinds has a version(), or an admit or default "
            f"hook. If it had one before, remove that with `kubectl delete {MUTATING.plural},{VALIDATING.plural} "
            f"{configuration_name(operator.name)}`."
        )
    return found


@dataclass(frozen=True)
class Service:
    """A Service whose port 443 leads to the webhook."""

    namespace: str
    name: str

    @property
    def host(self) -> str:
        return f"{self.name}.{self.namespace}.svc"

    def client_config(self, path: str) -> Json:
        return {"service": {"namespace": self.namespace, "name": self.name, "path": path, "port": 443}}


@dataclass(frozen=True)
class Url:
    origin: str
    host: str

    @classmethod
    def parse(cls, text: str) -> "Url":
        with contextlib.suppress(ValueError):
            url = URL(text.strip())
            bare = url.path_qs == "/" and not (url.fragment or url.user or url.password)
            if url.scheme == "https" and url.raw_host and url.port and bare:
                return cls(str(url.origin()), url.raw_host)
        raise BadInput("--url is not valid. Write https://HOST:PORT, with no path, as the API server can reach it.")

    def client_config(self, path: str) -> Json:
        return {"url": self.origin + path}
