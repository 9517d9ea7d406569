"""Generate the CustomResourceDefinition of a primary kind from its declaration."""

import contextlib
import re
from dataclasses import replace

from shardctl.model.conditions import MAX_MESSAGE
from shardctl.model.errors import BadInput
from shardctl.model.objects import Json
from shardctl.model.suggestions import did_you_mean
from shardctl.sdk.crd_options import CrdOptions
from shardctl.sdk.declaration import Declaration
from shardctl.sdk.schema.codec import Codec
from shardctl.sdk.schema.shape import OPEN
from shardctl.sdk.schema.structural import RULES, flaws, structural

# A CRD with several versions must name a webhook, or the API server would only rename the version and drop fields.
# Nothing can listen on port 0, so every conversion fails until `shardctl webhook` replaces this address with its own.
UNREGISTERED_URL = "https://127.0.0.1:0/start-shardctl-webhook"
_CONDITIONS = {
    "type": "array",
    "x-kubernetes-list-type": "map",
    "x-kubernetes-list-map-keys": ["type"],
    "items": {
        "type": "object",
        "required": ["type", "status"],
        "properties": {
            "type": {"type": "string", "maxLength": 316},
            "status": {"type": "string", "enum": ["True", "False", "Unknown"]},
            "reason": {"type": "string", "maxLength": 1024},
            "message": {"type": "string", "maxLength": MAX_MESSAGE},
            "observedGeneration": {"type": "integer", "format": "int64"},
            "lastTransitionTime": {"type": "string", "format": "date-time"},
        },
    },
}
_AGE = {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}
_SCALE_PATHS = "specReplicasPath", "statusReplicasPath", "labelSelectorPath"
_PLAIN_STEPS = re.compile(r"(\.[\w-]+)+(?![^\[])")


def crd_of(resource: Declaration) -> Json:
    options, kind, group = resource.crd, resource.kind, resource.group_kind.group
    if "." not in group:
        raise BadInput(f"{kind} cannot have a CRD: its group must be a domain, as in example.com/v1.")
    plural = options.plural or plural_of(kind)
    versions = [_entry(resource, resource.main_version)]
    versions += [_entry(_at_version(resource, name), name) | {"storage": False} for name in resource.versions]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": options.scope or "Namespaced",
            "names": _names(kind, plural, options),
            **({"conversion": conversion_by({"url": UNREGISTERED_URL})} if resource.versions else {}),
            "versions": versions,
        },
    }


def conversion_by(client_config: Json) -> Json:
    return {"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client_config}}


def _entry(resource: Declaration, version: str) -> Json:
    options, kind, root = resource.crd, resource.kind, _root(resource)
    entry: Json = {"name": version, "served": True, "storage": True, "subresources": {"status": {}}}
    if columns := [_column(root, column, kind) for column in options.printer_columns]:
        # kubectl adds an Age column only if the CRD has no columns of its own.
        has_age = any(column["name"].lower() == "age" for column in columns)
        entry["additionalPrinterColumns"] = columns if has_age else [*columns, _AGE]
    if options.selectable_fields:
        entry["selectableFields"] = [_selectable(root, path, kind) for path in options.selectable_fields]
    if options.scale:
        entry["subresources"]["scale"] = dict(zip(_SCALE_PATHS, options.scale, strict=False))
    return entry | {"schema": {"openAPIV3Schema": root}}


def _at_version(resource: Declaration, name: str) -> Declaration:
    """The kind as an older version describes it, with those printer columns whose fields that version has."""
    version = resource.versions[name]
    status = version.status.codec if version.status else resource.status
    older = replace(resource, spec=version.spec.codec, status=status, crd=CrdOptions(rules=version.rules))
    root, columns = _root(older), []
    for column in resource.crd.printer_columns:
        with contextlib.suppress(BadInput):
            columns.append(_column(root, column, resource.kind))
    return replace(older, crd=replace(older.crd, printer_columns=tuple(columns)))


def plural_of(kind: str) -> str:
    name = kind.lower()
    if re.search(r"[^aeiou]y$", name):
        return name[:-1] + "ies"
    return name + ("es" if name.endswith(("s", "x", "z", "ch", "sh")) else "s")


def check_paths(resource: Declaration) -> None:
    """Raise `BadInput` if a field path in the declaration names no field of its models."""
    root = _root(resource, checked=False)
    for path in resource.wake_on:
        _at(root, f".{path}", f"wake_on on {resource.kind}")
    for path in resource.crd.scale:
        _at(root, path, f"scale on {resource.kind}")
    for column in resource.crd.printer_columns:
        _column(root, column, resource.kind)
    for path in resource.crd.selectable_fields:
        _selectable(root, path, resource.kind)


def _names(kind: str, plural: str, options: CrdOptions) -> Json:
    names: Json = {"kind": kind, "plural": plural, "singular": kind.lower()}
    return names | ({"shortNames": list(options.short_names)} if options.short_names else {})


def _root(resource: Declaration, *, checked: bool = True) -> Json:
    spec, status = (_part(codec, checked) for codec in (resource.spec, resource.status))
    status.pop("required", None)  # a condition may be written before any other field of the status
    if "additionalProperties" in status:
        status = _part(None, checked)
    status["properties"] = status.get("properties", {}) | {"conditions": _CONDITIONS}
    if resource.crd.rules:
        spec[RULES] = [*spec.get(RULES, ()), *resource.crd.rules]
    root: Json = {"type": "object"}
    if "required" in spec or RULES in spec:  # the API server would not validate a missing spec
        root["required"] = ["spec"]
    else:
        spec = {"type": "object", "default": {}} | spec
    return root | {"properties": {"spec": spec, "status": status}}


def _part(codec: Codec | None, checked: bool) -> Json:
    if codec is None:
        return {"type": "object", OPEN: True}
    if checked and (found := list(flaws(codec.shape))):
        raise BadInput("\n".join(found))
    return structural(codec.shape)


def _at(root: Json, path: str, what: str) -> Json:
    """The schema of the field at a JSONPath, or {} if the models do not describe it. `what` starts an error's text."""
    plain = _PLAIN_STEPS.match(path)
    if not plain or path.split(".")[1] in ("metadata", "kind", "apiVersion"):
        return {}
    schema = root
    for step in plain[0].split(".")[1:]:
        known = schema.get("properties", {})
        if step not in known and (OPEN in schema or "additionalProperties" in schema):
            return {}
        if step not in known:
            hint = did_you_mean(step, known) or " Give the name that the field has in the cluster."
            raise BadInput(f"{what} names {path[1:]}, but there is no field {step}.{hint}")
        schema = known[step]
    return schema if plain[0] == path else {}


def _column(root: Json, column: Json, kind: str) -> Json:
    schema = _at(root, column["jsonPath"], f"printer_columns on {kind}")
    type = schema["type"] if schema.get("type") in ("integer", "number", "boolean") else "string"
    if schema.get("format") == "date-time" or column["jsonPath"] == _AGE["jsonPath"]:
        type = "date"
    return {"name": column["name"], "type": type} | column


def _selectable(root: Json, path: str, kind: str) -> Json:
    if _at(root, path, f"selectable_fields on {kind}").get("type") not in ("string", "integer", "boolean"):
        raise BadInput(f"{path[1:]} of {kind} cannot be selectable. Name a model's field that is a str, int or bool.")
    return {"jsonPath": path}
