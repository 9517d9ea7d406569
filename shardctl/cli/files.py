"""Read the files and folders that -f names."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NoReturn

import click

from shardctl.commands.manifests import Manifests
from shardctl.model.documents import MAX_BYTES, load_documents
from shardctl.model.errors import BadInput
from shardctl.model.suggestions import did_you_mean

_SUFFIXES = (".yaml", ".yml", ".json")


def read_documents(names: Sequence[str], skip: Path | None = None) -> Iterator[tuple[list[object], str]]:
    """The documents of each file, and its name. A search of a folder leaves out the folder `skip`."""
    try:
        for data, source in _inputs(names, skip):
            yield load_documents(data, source), source
    except OSError as error:
        raise BadInput(f"Cannot read {error.filename!r}: {error.strerror}. Check the path after -f.") from None


def describe(names: Sequence[str]) -> str:
    return ", ".join("stdin" if name == "-" else click.format_filename(name) for name in names)


def read_manifests(names: Sequence[str], operator: str | None) -> Manifests:
    manifests = Manifests()
    for documents, source in read_documents(names):
        manifests.add(documents, source)
    # A failed `helm template` gives an empty pipe, and that must not pass as a check with no overlaps.
    if not manifests.shards:
        raise BadInput(
            f"There is no Shard in {describe(names)}. Give manifests with 'kind: Shard', or what renders them."
        )
    if operator is not None:
        wanted, known = operator.strip(), {shard.operator for shard in manifests.shards.values()}
        if wanted not in known:
            remedy = did_you_mean(wanted, known) or f" They are of {', '.join(sorted(known))}."
            raise BadInput(f"None of the Shards is of the operator {wanted!r:.100}.{remedy}")
        manifests.shards = {name: shard for name, shard in manifests.shards.items() if shard.operator == wanted}
    return manifests


def _inputs(names: Sequence[str], skip: Path | None) -> Iterator[tuple[bytes, str]]:
    for name in dict.fromkeys(names):
        if name == "-":
            if sys.stdin is None:
                raise BadInput("-f - reads stdin, which is closed. Pipe the manifests in, or name a file.")
            yield sys.stdin.buffer.read(MAX_BYTES + 1), "stdin"
            continue
        for path in _manifest_files(name, skip) if os.path.isdir(name) else [name]:
            with open(path, "rb") as file:
                yield file.read(MAX_BYTES + 1), click.format_filename(path)


def _manifest_files(folder: str, skip: Path | None) -> Iterator[str]:
    def fail(error: OSError) -> NoReturn:
        raise error

    for parent, folders, files in os.walk(folder, onerror=fail):
        folders[:] = sorted(
            name for name in folders if not name.startswith(".") and Path(parent, name).resolve() != skip
        )
        for name in sorted(files):
            if name.lower().endswith(_SUFFIXES) and not name.startswith("."):
                yield str(Path(parent, name))
