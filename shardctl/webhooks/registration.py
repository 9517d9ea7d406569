"""Tell the API server where the webhook is, and which requests to send to it."""

import base64
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from shardctl.kube.client import Client
from shardctl.model.errors import ShardctlError
from shardctl.model.objects import Json, Kind
from shardctl.ownership.claims import edit_metadata
from shardctl.sdk.crd import UNREGISTERED_URL, conversion_by
from shardctl.sdk.declaration import Declaration
from shardctl.webhooks.names import (
    CRD,
    KEPT_FIELDS,
    MUTATING,
    VALIDATING,
    Service,
    Url,
    configuration_name,
    field_manager,
)

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def needs_admission(resource: Declaration) -> str:
    """A CEL expression that is true unless a write changes only what shardctl itself must always be able to change.

    That is the status, labels, finalizers, ownerReferences, managedFields and shardctl's annotations. The API server
    evaluates it, so those writes succeed while the webhook is down.
    """
    ours = f"k != '{KEPT_FIELDS}' && (k.startsWith('shardctl.io/') || k.contains('.shardctl.io/'))"
    annotations, labels = (
        [f"(has({obj}.metadata.{part}) ? {obj}.metadata.{part} : {{}})" for obj in ("object", "oldObject")]
        for part in ("annotations", "labels")
    )
    changes = [
        "oldObject == null",
        _differ("object", "oldObject", "k in ['metadata', 'status']"),
        _differ(annotations[0], annotations[1], f"k == '{_LAST_APPLIED}' || ({ours})"),
    ]
    # An object could otherwise be edited outside the resource's selector, and then be labeled into it.
    if selected := sorted({each.key for each in resource.selector.requirements}):
        changes.append(_differ(labels[0], labels[1], f"!(k in {json.dumps(selected)})"))
    return " || ".join(changes)


def _differ(new: str, old: str, ignored: str) -> str:
    added_or_changed = f"{new}.exists(k, !({ignored}) && (!(k in {old}) || {new}[k] != {old}[k]))"
    return f"{added_or_changed} || {old}.exists(k, !({ignored}) && !(k in {new}))"


@dataclass(frozen=True)
class Registration:
    operator: str
    kinds: Mapping[Kind, Declaration]
    address: Service | Url
    trusted: bytes

    @property
    def conversion(self) -> Json:
        return conversion_by(self._client_config("/convert"))

    async def publish(self, client: Client) -> None:
        for kind, resource in self.kinds.items():
            if resource.versions:
                await self._publish_conversion(client, kind)
        # A configuration with no webhooks is applied too, to remove the hooks that an earlier version had.
        for kind, webhooks in ((MUTATING, self._mutating()), (VALIDATING, self._validating())):
            metadata = {"name": configuration_name(self.operator)}
            manifest = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata}
            await client.apply(kind, manifest | {"webhooks": list(webhooks)})

    async def bundles_in_cluster(self, client: Client) -> set[bytes]:
        """The caBundles that the API server has now, whichever replica wrote them."""
        found = [await client.get(kind, ("", configuration_name(self.operator))) for kind in (MUTATING, VALIDATING)]
        webhooks = [webhook for each in found if each for webhook in each.to_dict().get("webhooks", ())]
        for kind, resource in self.kinds.items():
            if resource.versions and (crd := await client.get(CRD, ("", kind.resource))):
                webhooks.append(crd.to_dict()["spec"].get("conversion", {}).get("webhook", {}))
        return {base64.b64decode(webhook.get("clientConfig", {}).get("caBundle", "")) for webhook in webhooks}

    async def _publish_conversion(self, client: Client, kind: Kind) -> None:
        key = "", kind.resource
        if not (crd := await client.get(CRD, key)):
            raise ShardctlError(f"There is no CRD {kind.resource}. Apply the output of `shardctl crd`.")
        if crd.to_dict()["spec"].get("conversion") != self.conversion:
            crd = await client.patch(CRD, key, [{"op": "add", "path": "/spec/conversion", "value": self.conversion}])
        # If the webhook owned these fields, a server-side apply of the CRD would conflict, and could not remove them.
        while crd:
            entries = crd.to_dict()["metadata"].get("managedFields", [])
            others = [entry for entry in entries if entry.get("manager") != field_manager(self.operator)]
            if others == entries or await edit_metadata(client, crd, {"managedFields": others or [{}]}, None):
                return
            crd = await client.get(CRD, key)

    def _mutating(self) -> Iterator[Json]:
        for kind, resource in self.kinds.items():
            if resource.default_hooks or resource.versions:
                yield self._for_kind("default", kind, resource, has_hooks=bool(resource.default_hooks))
        if names := [kind.resource for kind, resource in self.kinds.items() if resource.versions]:
            # When the output of `shardctl crd` is applied again, this keeps the webhook's address in the CRD.
            url = "object.?spec.?conversion.?webhook.?clientConfig.?url.orValue('')"
            condition = f"request.name in {json.dumps(names)} && {url} == '{UNREGISTERED_URL}'"
            webhook = self._webhook("crd", "/crd", CRD, CRD.plural, ["v1"], condition)
            yield webhook | {"failurePolicy": "Ignore"}

    def _validating(self) -> Iterator[Json]:
        for kind, resource in self.kinds.items():
            if resource.admit_hooks or resource.versions:
                yield self._for_kind("admit", kind, resource, has_hooks=bool(resource.admit_hooks))
            if resource.admit_hooks:
                # `kubectl scale` changes the spec through a subresource. A Scale has no labels to select by.
                yield self._webhook(f"scale.{kind.resource}", "/admit", kind, f"{kind.plural}/scale", ["*"], "true")

    def _for_kind(self, role: str, kind: Kind, resource: Declaration, *, has_hooks: bool) -> Json:
        # Every version is named, so that no write escapes while the CRD lacks a new main version.
        versions = ["*"] if has_hooks else list(resource.versions)
        name, condition = f"{role}.{kind.resource}", needs_admission(resource)
        webhook = self._webhook(name, f"/{role}", kind, kind.plural, versions, condition)
        return webhook | {"objectSelector": resource.selector.to_manifest()}

    def _webhook(self, name: str, path: str, kind: Kind, plural: str, versions: list[str], condition: str) -> Json:
        rule = {"apiGroups": [kind.group_kind.group], "apiVersions": versions, "resources": [plural]}
        return {
            "name": name if name.count(".") > 1 else f"{name}.{configuration_name(self.operator)}",
            "clientConfig": self._client_config(path),
            "rules": [rule | {"operations": ["CREATE", "UPDATE"], "scope": "*"}],
            "matchPolicy": "Exact",
            "matchConditions": [{"name": "needs-the-webhook", "expression": condition}],
            "failurePolicy": "Fail",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
            "timeoutSeconds": 10,
        }

    def _client_config(self, path: str) -> Json:
        return self.address.client_config(path) | {"caBundle": base64.b64encode(self.trusted).decode()}
