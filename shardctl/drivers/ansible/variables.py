"""An object as Ansible's extra vars."""

import re
from dataclasses import dataclass
from typing import Any

from shardctl.drivers.ansible.spelling import aliases_in, names_of
from shardctl.drivers.quoting import Unsafe
from shardctl.model.objects import Json

# Extra vars beat everything, so these would choose where tasks run, with what program, and from which files.
_RESERVED = re.compile(r"ansible_.*|inventory_(dir|file|hostname.*)|playbook_dir|role_path|hostvars|omit", re.DOTALL)
_MARK = re.compile(r"[-a-z0-9]+\.shardctl\.io/.*")

Aliases = dict[str, list[str]]  # for each alias, the keys that it may stand for


@dataclass(frozen=True)
class Variables:
    values: dict[Any, Any]
    aliases: Aliases  # of keys inside maps, which cannot hold both names, as a loop would meet both
    left_out: list[str]  # the spec's fields that Ansible reserves


def extra_vars(obj: Json, own: Json, *, snake: bool, propagation_policy: str | None = None) -> Variables:
    """`own` is from the file, and may hold Jinja."""
    spec = obj["spec"] if isinstance(obj.get("spec"), dict) else {}
    fields, aliases = spec, Aliases()
    if snake:
        names = names_of(spec)
        fields = {name: _renamed(spec[key], aliases) for key, name in names.items()}
        second_names = aliases_in(names)
        # The file's vars beat the spec, whichever of a field's names they use.
        own = {name: own[alias] for alias, name in second_names.items() if alias in own} | own
        own = {alias: own[name] for alias, name in second_names.items() if name in own} | own
        fields = {alias: fields[name] for alias, name in second_names.items()} | fields
    left_out = [name for name in fields if _RESERVED.fullmatch(name)]
    whole = re.sub(r"[.-]", "_", f"_{obj['apiVersion'].rpartition('/')[0]}_{obj['kind'].lower()}")
    meta = {"name": obj["metadata"]["name"], "namespace": obj["metadata"].get("namespace", "")}
    meta |= {"propagation_policy": propagation_policy} if propagation_policy else {}
    data = {name: value for name, value in fields.items() if name not in left_out}
    data |= {"ansible_operator_meta": meta, whole: {"spec": spec} | _unmarked(obj), f"{whole}_spec": spec}
    return Variables(_inert(data) | own, aliases, left_out)


def _unmarked(obj: Json) -> Json:
    """Roles copy labels into selectors, which cannot change when the claim does."""
    metadata = dict(obj["metadata"])
    for part in ("labels", "annotations"):
        if part in metadata:
            metadata[part] = {key: value for key, value in metadata[part].items() if not _MARK.fullmatch(key)}
    if "managedFields" in metadata:
        writers = metadata["managedFields"]
        metadata["managedFields"] = [each for each in writers if not each.get("manager", "").endswith("shardctl.io")]
    return obj | {"metadata": metadata}


def _renamed(value: Any, aliases: Aliases) -> Any:
    if isinstance(value, list):
        return [_renamed(each, aliases) for each in value]
    if not isinstance(value, dict):
        return value
    names = names_of(value)
    for alias, name in aliases_in(names).items():
        if name not in aliases.setdefault(alias, []):
            aliases[alias].append(name)
    return {name: _renamed(value[key], aliases) for key, name in names.items()}


def _inert(value: Any) -> Any:
    if isinstance(value, dict):
        return {_inert(key): _inert(each) for key, each in value.items()}  # dict2items makes a value of a key
    if isinstance(value, list):
        return [_inert(each) for each in value]
    # Under the tag Ansible reads "42" as a number, quoted or not, so text that cannot be Jinja goes without it.
    return Unsafe(value) if isinstance(value, str) and ("{" in value or "#jinja2" in value) else value
