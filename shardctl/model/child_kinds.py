"""The annotation in which a parent lists the kinds of its children. Part of the stored format."""

from collections.abc import Iterable

from shardctl.model.objects import GroupKind, Kind


def kinds_note(kinds: Iterable[Kind], earlier: str = "") -> str:
    """These kinds, and the others that the `earlier` value has."""
    given = [(kind.api_version, kind.name) for kind in kinds]
    named = {GroupKind.of(*entry) for entry in given}
    return note_of([*given, *(entry for entry in noted_kinds(earlier) if GroupKind.of(*entry) not in named)])


def note_of(entries: Iterable[tuple[str, str]]) -> str:
    return ",".join(sorted({"/".join(entry) for entry in entries}))


def noted_kinds(note: str) -> list[tuple[str, str]]:
    """Each apiVersion and kind. Anyone who may edit the parent may have written it."""
    entries = (entry.rpartition("/")[::2] for entry in note.split(","))
    return [(version, name) for version, name in entries if version and version.count("/") <= 1 and ".." not in version]
