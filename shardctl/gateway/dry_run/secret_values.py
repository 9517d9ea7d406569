"""Keep the values of the Secrets that the operator has read or written out of the report."""

from collections.abc import Iterable

from shardctl.gateway.dry_run.report import Report
from shardctl.gateway.reviews import Access, is_allowed
from shardctl.kube.client import Client, Query
from shardctl.model.errors import ApiError
from shardctl.model.fields import FieldSelector
from shardctl.model.objects import Kind
from shardctl.proxy.redaction import forms_of, spans_of, values_in, withhold

_SECRET = Kind("v1", "Secret", "secrets")


class SecretValues:
    """Secrets are read again at the end, as the operator's own reads are relayed unread, and often in protobuf."""

    def __init__(self) -> None:
        self._read: set[tuple[str | None, str]] = set()  # a namespace or all, and a name or all
        self._written: set[str] = set()

    def read(self, namespaces: Iterable[str | None], name: str) -> None:
        self._read.update((namespace, name) for namespace in namespaces)

    def written(self, body: bytes) -> None:
        self._written.update(values_in(body))

    async def redact(self, client: Client, report: Report) -> Report:
        text = "\n".join(report.texts())
        if not text:
            return report
        forms = {form for form in forms_of(self._written) if form in text}
        try:
            for namespace, name in list(self._read):
                for body in await _fetch(client, namespace, name):
                    forms.update(form for form in forms_of(values_in(body)) if form in text)
        except ApiError:  # any value may be a Secret's
            return report.redacted(lambda _: "<withheld>")
        return report.redacted(lambda text: withhold(text, spans_of(forms, text)))


async def _fetch(client: Client, namespace: str | None, name: str) -> list[bytes]:
    """What RBAC forbids us to get and to list, the operator has not read either."""
    if namespace and name and await is_allowed(client, Access(namespace, "get", "", _SECRET.plural, name=name)):
        return [found.raw] if (found := await client.get(_SECRET, (namespace, name))) else []
    if not await is_allowed(client, Access(namespace or "", "list", "", _SECRET.plural, name=name)):
        return []
    named = FieldSelector.named(name) if name else FieldSelector()
    return [each.raw for each in (await client.snapshot(Query(_SECRET, fields=named), namespace))[0]]
