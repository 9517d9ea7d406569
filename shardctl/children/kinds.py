"""The annotation in which a parent lists the kinds of its children. Part of the stored format.

In `v1/Secret,owns,v1/ConfigMap`, the kinds after the word `owns` are declared: a version of the operator had them under
`owns`. Those before it were found under `owns_any`. Earlier versions of shardctl write only those, and ignore the word.
"""

from collections.abc import Collection, Iterable

from shardctl.model.objects import GroupKind, Kind

_DECLARED = "owns"


def note_of_found(kinds: Iterable[Kind]) -> str:
    return _note(_entries(kinds), [])


def with_declared(note: str, kinds: Collection[Kind]) -> str:
    """These kinds as declared, and the others that the note has, as it has them."""
    found, declared = _parts(without_kinds(note, {kind.group_kind for kind in kinds}))
    return _note(found, [*declared, *_entries(kinds)])


def without_kinds(note: str, kinds: Collection[GroupKind]) -> str:
    return _note(*([entry for entry in part if GroupKind.of(*entry) not in kinds] for part in _parts(note)))


def declared_kinds(note: str) -> set[GroupKind]:
    return {GroupKind.of(*entry) for entry in _parts(note)[1]}


def noted_kinds(note: str) -> list[tuple[str, str]]:
    """Each apiVersion and kind. Anyone who may edit the parent may have written it."""
    entries = (entry.rpartition("/")[::2] for entry in note.split(","))
    return [(version, name) for version, name in entries if version and version.count("/") <= 1 and ".." not in version]


def _entries(kinds: Iterable[Kind]) -> list[tuple[str, str]]:
    return [(kind.api_version, kind.name) for kind in kinds]


def _parts(note: str) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    found, _, declared = f",{note}".partition(f",{_DECLARED},")
    return noted_kinds(found), noted_kinds(declared)


def _note(found: Iterable[tuple[str, str]], declared: Iterable[tuple[str, str]]) -> str:
    before, after = (sorted({"/".join(entry) for entry in part}) for part in (found, declared))
    return ",".join([*before, _DECLARED, *after] if after else before)
