"""Read an Operator SDK watches.yaml into entries."""

import contextlib
import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, cast

import msgspec

from shardctl.drivers.environment import FileWithVariables, is_boolean
from shardctl.model.documents import MAX_BYTES
from shardctl.model.errors import BadInput
from shardctl.model.labels import LabelSelector
from shardctl.model.objects import GroupKind, Json

_Name = Annotated[str, msgspec.Meta(min_length=1)]
_NAMES = ("group", "version", "kind", "chart", "role", "playbook", "name")
_TEXT = (*_NAMES, "selector", "blacklist")  # keys under which a variable never becomes a number or boolean
_SOURCES = ("chart", "role", "playbook")


class _Strict(msgspec.Struct, kw_only=True, rename="camel", forbid_unknown_fields=True):
    pass


class KindName(_Strict, kw_only=True):
    group: Annotated[str, msgspec.Meta(pattern=r"^[-a-z0-9.]*$")] = ""
    version: Annotated[str, msgspec.Meta(pattern=r"^[-a-z0-9]+$")]
    kind: Annotated[str, msgspec.Meta(pattern=r"^[-A-Za-z0-9]+$")]

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version


class Entry(KindName, kw_only=True):
    selector: LabelSelector | None = None
    reconcile_period: str | float | None = None
    watch_dependent_resources: bool = True
    max_concurrent_reconciles: Annotated[int, msgspec.Meta(ge=1)] | None = None


class HelmEntry(Entry, kw_only=True):
    chart: _Name
    override_values: dict[_Name, Any] = {}
    dry_run_option: str | bool = ""  # accepted for compatibility, and ignored


class Finalizer(_Strict, kw_only=True):
    name: _Name
    role: _Name | None = None
    playbook: _Name | None = None
    vars: dict[str, Any] = {}


class AnsibleEntry(Entry, kw_only=True):
    role: _Name | None = None
    playbook: _Name | None = None
    vars: dict[str, Any] = {}
    manage_status: bool = True
    snake_case_parameters: bool = True
    watch_cluster_scoped_resources: bool = False
    delete_all_children: bool = False
    blacklist: list[KindName] = []
    finalizer: Finalizer | None = None
    # Accepted for compatibility, and ignored: a spec is always marked unsafe, a changed annotation always triggers a
    # reconcile, and no artifacts are kept.
    mark_unsafe: bool = False
    watch_annotations_changes: bool = False
    max_runner_artifacts: int = 0


@dataclass(frozen=True)
class LocatedEntry:
    place: str  # the prefix for errors, such as "watches.yaml, entry 2 (App)"
    entry: HelmEntry | AnsibleEntry
    secrets: set[str]  # the values that `vars` took from the environment, which may come from Secrets


@contextlib.contextmanager
def located(place: str) -> Iterator[None]:
    """Put `place` in front of the message of any `BadInput` that the block raises."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{place}: {error}") from None


def read_watches(path: Path) -> list[LocatedEntry]:
    file = _read(path)
    lists = [each for each in file.documents if each is not None]
    if not all(isinstance(each, list) for each in lists) or not any(lists):
        raise BadInput(f"{path} is not a list of entries. Start each with '- group:', then give version and kind.")
    entries = []
    numbers: dict[GroupKind, int] = {}
    for number, item in enumerate((item for each in cast("list[list[object]]", lists) for item in each), 1):
        kind = file.as_text(item.get("kind")) if isinstance(item, dict) else None
        place = f"{path}, entry {number}" + (f" ({kind.strip():.63})" if isinstance(kind, str) else "")
        with located(place):
            if not isinstance(item, dict):
                raise BadInput("it is not a mapping. Give group, version, kind, and a chart, a role or a playbook.")
            entry = _entry(_expanded(item, file))
            if (first := numbers.setdefault(GroupKind(entry.group, entry.kind), number)) != number:
                raise BadInput(
                    f"kind: entry {first} lists {entry.kind} already. Keep one entry for it, at one version."
                )
        entries.append(LocatedEntry(place, entry, _secrets(item, file)))
    return entries


def _read(path: Path) -> FileWithVariables:
    try:
        with path.open("rb") as file:
            return FileWithVariables(file.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Give the path of a watches.yaml.") from None


def _expanded(mapping: dict[object, object], file: FileWithVariables) -> Json:
    """An entry or its finalizer, with environment variables expanded. A key with no value is dropped."""
    expanded = {}
    for raw_key, part in mapping.items():
        key = str(file.as_text(raw_key))
        if key == "overrideValues":  # the Helm driver expands these by other rules
            value = file.as_written(part)
        elif key == "finalizer" and isinstance(part, dict):
            value = _expanded(part, file)
        elif key == "vars":
            value = file.as_data(part)
        else:
            with located(f"{key:.100}"):
                file.require_set(part)
            value = file.as_text(part) if key in _TEXT else file.as_data(part)
            if key in _NAMES and isinstance(value, str):
                value = value.strip()
            elif key not in _TEXT and value == "" != part:
                value = None
        if value is not None:
            expanded[key] = value
    return expanded


def _secrets(item: dict[object, object], file: FileWithVariables) -> set[str]:
    finalizer = item.get("finalizer")
    variables = [item.get("vars"), finalizer.get("vars") if isinstance(finalizer, dict) else None]
    return {value for value in file.values_in(variables) if not is_boolean(value)}


def _entry(given: Json) -> HelmEntry | AnsibleEntry:
    sources = [key for key in _SOURCES if key in given]
    if len(sources) > 1:
        raise BadInput(f"it has both {sources[0]} and {sources[1]}. Keep one.")
    shape = HelmEntry if "chart" in given else AnsibleEntry
    known = [*shape.__struct_encode_fields__, *(() if sources else HelmEntry.__struct_encode_fields__)]
    for key in given:
        if key not in known:
            near = difflib.get_close_matches(key, known, n=1)
            remedy = (
                f"Did you mean {near[0]}?" if near else f"Remove it. The keys are {', '.join(dict.fromkeys(known))}."
            )
            raise BadInput(
                f"{key!r:.100} is not a key of an entry{f' with a {sources[0]}' if sources else ''}. {remedy}"
            )
    if not sources:
        raise BadInput("it has nothing to run. Give a chart, a role or a playbook.")
    try:
        return cast("HelmEntry | AnsibleEntry", msgspec.convert(given, shape))
    except msgspec.ValidationError as error:
        problem, _, key = str(error).partition(" - at ")
        key = re.sub(r"`|\$\.|\[\.\.\.\]", "", key)
        raise BadInput(f"{key and f'{key}: '}{problem}. Fix it as docs/operator-sdk.md shows.") from None
