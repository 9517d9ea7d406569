"""The annotation in which a parent lists the kinds of its children. Its format is stored, and must not change.

In `v1/Secret,owns,v1/ConfigMap`, the kinds after the word `owns` are "declared": some version of the operator had them
under `owns`. The kinds before it were "found" at run time, under `owns_any`. Earlier versions of shardctl write only
found kinds, and ignore the word.
"""

from collections.abc import Collection, Iterable

from shardctl.model.objects import GroupKind, Kind

_DECLARED = "owns"


def annotation_of_found(kinds: Iterable[Kind]) -> str:
    return _annotation(_entries(kinds), [])


def with_declared(annotation: str, kinds: Collection[Kind]) -> str:
    """Return the annotation with these kinds listed as declared. Its other kinds stay as they are."""
    found, declared = _parts(without_kinds(annotation, {kind.group_kind for kind in kinds}))
    return _annotation(found, [*declared, *_entries(kinds)])


def without_kinds(annotation: str, kinds: Collection[GroupKind]) -> str:
    return _annotation(*([entry for entry in part if GroupKind.of(*entry) not in kinds] for part in _parts(annotation)))


def declared_kinds(annotation: str) -> set[GroupKind]:
    return {GroupKind.of(*entry) for entry in _parts(annotation)[1]}


def listed_kinds(annotation: str) -> list[tuple[str, str]]:
    """Each apiVersion and kind in the annotation. Malformed entries are dropped, because users can edit it."""
    entries = (entry.rpartition("/")[::2] for entry in annotation.split(","))
    return [(version, name) for version, name in entries if version and version.count("/") <= 1 and ".." not in version]


def _entries(kinds: Iterable[Kind]) -> list[tuple[str, str]]:
    return [(kind.api_version, kind.name) for kind in kinds]


def _parts(annotation: str) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    found, _, declared = f",{annotation}".partition(f",{_DECLARED},")
    return listed_kinds(found), listed_kinds(declared)


def _annotation(found: Iterable[tuple[str, str]], declared: Iterable[tuple[str, str]]) -> str:
    before, after = (sorted({"/".join(entry) for entry in part}) for part in (found, declared))
    return ",".join([*before, _DECLARED, *after] if after else before)
