"""Turn an object into Ansible's extra vars, named as the Operator SDK names them."""

import re
from dataclasses import dataclass
from typing import Any

from shardctl.model.go_yaml import Tagged
from shardctl.model.objects import Json

# Extra vars override every other variable. A spec that set these could choose where tasks run, with what program, and
# from which files.
_RESERVED = re.compile(r"ansible_.*|inventory_(dir|file|hostname.*)|playbook_dir|role_path|hostvars|omit", re.DOTALL)
_SHARDCTL_KEY = re.compile(r"[-a-z0-9]+\.shardctl\.io/.*")

_DIGITS_BETWEEN = re.compile(r"([A-Za-z])([0-9]+)([A-Za-z][0-9]+)")
_ACRONYMS = ("HTTP", "URL", "IP")
# A one-letter word is not split from capitals that follow it: vCPU gives vcpu, but xForwarded gives x_forwarded.
_WORD_BREAK = re.compile(r"[ -]|(?<=[^ _-][a-z])(?=[A-Z])|(?<=[^ _-])(?=[A-Z][a-z])")


@dataclass(frozen=True)
class Variables:
    values: dict[Any, Any]
    left_out: list[str]  # the spec's fields whose names Ansible reserves


def extra_vars(obj: Json, entry_vars: Json, *, snake: bool, propagation_policy: str | None = None) -> Variables:
    """`entry_vars` come from watches.yaml. They override the spec, and only they may hold Jinja."""
    spec = obj["spec"] if isinstance(obj.get("spec"), dict) else {}
    fields = _with_snake_case_keys(spec) if snake else spec
    left_out = [name for name in fields if _RESERVED.fullmatch(name)]
    whole = re.sub(r"[.-]", "_", f"_{obj['apiVersion'].rpartition('/')[0]}_{obj['kind'].lower()}")
    meta = {"name": obj["metadata"]["name"], "namespace": obj["metadata"].get("namespace", "")}
    meta |= {"propagation_policy": propagation_policy} if propagation_policy else {}
    data = {name: value for name, value in fields.items() if name not in left_out}
    data |= {
        "ansible_operator_meta": meta,
        whole: {"spec": spec} | _without_shardctl_metadata(obj),
        f"{whole}_spec": spec,
    }
    return Variables(_never_evaluated(data) | entry_vars, left_out)


def snake_case(key: str) -> str:
    """The name that the Operator SDK gives a field. Roles rely on its oddities too, such as `_name` for `Name`."""
    key = split = _DIGITS_BETWEEN.sub(r"\1_\2_\3", key.strip(" "))
    for acronym in _ACRONYMS:
        if found := re.search(f"{acronym}s?", split):
            before, after = split[: found.start()], split[found.end() :]
            split = before + "_" * bool(before or not after) + found[0].upper() + "_" * bool(after) + after
    name = _WORD_BREAK.sub("_", split).lower()
    capitalized = "A" <= key[:1] <= "Z" and name.partition("_")[0].upper() not in _ACRONYMS
    return "_" * capitalized + name


def _with_snake_case_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {snake_case(key): _with_snake_case_keys(each) for key, each in value.items()}
    return [_with_snake_case_keys(each) for each in value] if isinstance(value, list) else value


def _without_shardctl_metadata(obj: Json) -> Json:
    """Roles copy an object's labels into immutable selectors, and shardctl's labels change when the object moves."""
    metadata = dict(obj["metadata"])
    for part in ("labels", "annotations"):
        if part in metadata:
            metadata[part] = {key: value for key, value in metadata[part].items() if not _SHARDCTL_KEY.fullmatch(key)}
    if "managedFields" in metadata:
        writers = metadata["managedFields"]
        metadata["managedFields"] = [each for each in writers if not each.get("manager", "").endswith("shardctl.io")]
    return obj | {"metadata": metadata}


def _never_evaluated(value: Any) -> Any:
    """Tag as !unsafe all text that could be Jinja. That includes keys, which dict2items turns into values."""
    if isinstance(value, dict):
        return {_never_evaluated(key): _never_evaluated(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_never_evaluated(each) for each in value]
    # Other text gets no tag, because Ansible reads `!unsafe "42"` as a number.
    return Tagged("!unsafe", value) if isinstance(value, str) and ("{" in value or "#jinja2" in value) else value
