"""An object as Ansible's extra vars."""

import re
from typing import Any

from shardctl.drivers.quoting import Unsafe
from shardctl.model.objects import Json

# Extra vars beat everything, so these would choose where tasks run, with what program, and from which files.
_RESERVED = re.compile(r"ansible_.*|inventory_(dir|file|hostname.*)|playbook_dir|role_path|hostvars|omit", re.DOTALL)
_DIGITS_BETWEEN = re.compile(r"([A-Za-z])([0-9]+)([A-Za-z][0-9]+)")
_ACRONYM = re.compile(r"(?:HTTP|URL|IP)s?")
_BREAK = re.compile(r"[ -]|(?<=[a-z])(?=[A-Z])|(?<=[^ _-])(?=[A-Z][a-z])")


def snake_case(key: str) -> str:
    """The name that the Operator SDK gives a field. Roles rely on its oddities too, such as `Name` to `_name`."""
    key = _DIGITS_BETWEEN.sub(r"\1_\2_\3", key.strip(" "))

    def set_apart(found: re.Match[str]) -> str:
        return "_" * (found.start() > 0) + found[0].upper() + "_" * (found.end() < len(key))

    name = _BREAK.sub("_", key if key.isupper() else _ACRONYM.sub(set_apart, key)).lower()
    capital = "A" <= key[:1] <= "Z" and name.partition("_")[0] not in ("http", "url", "ip")
    return "_" * capital + name


def extra_vars(obj: Json, own: Json, *, snake: bool) -> tuple[dict[Any, Any], list[str]]:
    """The vars, and the names of the spec's fields that are left out. `own` is from the file, and may hold Jinja."""
    spec = obj["spec"] if isinstance(obj.get("spec"), dict) else {}
    fields = _renamed(spec) if snake else spec
    left_out = [name for name in fields if _RESERVED.fullmatch(name)]
    whole = re.sub(r"[.-]", "_", f"_{obj['apiVersion'].rpartition('/')[0]}_{obj['kind'].lower()}")
    meta = {"name": obj["metadata"]["name"], "namespace": obj["metadata"].get("namespace", "")}
    data = {name: value for name, value in fields.items() if name not in left_out}
    return _inert(data | {"ansible_operator_meta": meta, whole: obj, f"{whole}_spec": spec}) | own, left_out


def _renamed(value: Any) -> Any:
    if isinstance(value, dict):
        return {snake_case(key): _renamed(each) for key, each in value.items()}
    return [_renamed(each) for each in value] if isinstance(value, list) else value


def _inert(value: Any) -> Any:
    if isinstance(value, dict):
        return {_inert(key): _inert(each) for key, each in value.items()}  # dict2items makes a value of a key
    if isinstance(value, list):
        return [_inert(each) for each in value]
    # Under the tag Ansible reads "42" as a number, quoted or not, so text that cannot be Jinja goes without it.
    return Unsafe(value) if isinstance(value, str) and ("{" in value or "#jinja2" in value) else value
