"""Read a chart's name, digest and kinds from its folder, without running Helm."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePath

from shardctl.model.documents import load_documents
from shardctl.model.errors import BadInput

_API_VERSION = re.compile(r"""^apiVersion:[ \t]*["']?((?:[-a-z0-9.]+/)?v[a-z0-9]+)\b""", re.MULTILINE)
_KIND = re.compile(r"""^kind:[ \t]*["']?([A-Z][A-Za-z0-9]*)""", re.MULTILINE)


@dataclass(frozen=True)
class Chart:
    folder: Path
    name: str
    digest: str
    kinds: list[tuple[str, str]]  # each apiVersion and kind written in a template, even one that the values disable

    @classmethod
    def read(cls, folder: Path) -> "Chart":
        index = folder / "Chart.yaml"
        if not index.is_file():
            raise BadInput(f"there is no Chart.yaml in {folder}. Give a chart's folder, relative to this file.")
        hashed, kinds = hashlib.sha256(), set()
        try:
            about = next(filter(None, load_documents(index.read_bytes(), str(index))), None)
            files = (Path(within, name) for within, _, names in os.walk(folder, followlinks=True) for name in names)
            for file in sorted(files):
                content, relative = file.read_bytes(), file.relative_to(folder)
                hashed.update(os.fsencode(relative) + b"\0" + hashlib.sha256(content).digest())
                kinds |= kinds_in(relative, content)
        except OSError as error:
            raise BadInput(f"cannot read {error.filename}: {error.strerror}. Make it readable.") from None
        if not isinstance(about, dict) or not about.get("name"):
            raise BadInput(f"{index} has no name. Add one.")
        return cls(folder, str(about["name"]), hashed.hexdigest(), sorted(kinds))


def kinds_in(path: PurePath, content: bytes) -> set[tuple[str, str]]:
    """Each apiVersion and kind that is written literally in a chart's file, if the file is a template."""
    if "templates" not in path.parts or "tests" in path.parts:
        return set()
    documents = re.split(r"^---", content.decode("utf-8-sig", errors="replace"), flags=re.MULTILINE)
    return {
        (version, kind) for each in documents for version in _API_VERSION.findall(each) for kind in _KIND.findall(each)
    }
