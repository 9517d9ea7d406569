"""For `shardctl rbac`: the kinds that the charts of a watches.yaml create, as far as that is known without a spec."""

import os
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path, PurePath

from shardctl.drivers.helm.chart import kinds_in
from shardctl.drivers.helm.command import Helm
from shardctl.drivers.helm.manifest import documents_in
from shardctl.drivers.helm.overrides import read_overrides
from shardctl.drivers.watches import HelmEntry, read_watches
from shardctl.model.errors import BadInput, ShardctlError
from shardctl.model.objects import Json, Kind


@dataclass
class ChartNeeds:
    kinds: set[tuple[str, str]] = field(default_factory=set)  # apiVersion and kind
    defined: list[Kind] = field(default_factory=list)  # kinds from crds/, which the cluster may not have yet
    gaps: list[str] = field(default_factory=list)  # warnings that `kinds` may be incomplete


def chart_needs(watches: Path) -> ChartNeeds:
    needs = ChartNeeds()
    for entry in (listed.entry for listed in read_watches(watches)):
        if isinstance(entry, HelmEntry):
            folder = watches.absolute().parent / entry.chart
            for path, content in _files(folder):
                needs.kinds |= kinds_in(path, content)
                needs.defined += _defined_in(path, content)
            try:
                needs.kinds |= _rendered_kinds(entry, folder)
            except ShardctlError:  # Helm's error is not shown, because it may quote a value from the environment
                needs.gaps.append(
                    f"The chart {entry.chart} could not be rendered with its default values, so a kind that its "
                    "templates compute is missing. `helm template` shows why. It needs helm on PATH."
                )
    return needs


def _rendered_kinds(entry: HelmEntry, folder: Path) -> set[tuple[str, str]]:
    helm = Helm.find()
    overrides = read_overrides(entry.override_values, helm)
    manifest = helm.template(folder, overrides.over({}), "--skip-tests")
    return {(obj["apiVersion"], obj["kind"]) for obj in documents_in(manifest)}


def _defined_in(path: PurePath, content: bytes) -> list[Kind]:
    within = path.parts
    while within[0] == "charts" and len(within) > 2:
        within = within[2:]
    if within[0] != "crds" or path.suffix.lower() not in (".yaml", ".yml", ".json"):
        return []
    try:
        crds = documents_in(content.decode("utf-8-sig"))
        return [kind for crd in crds if crd["kind"] == "CustomResourceDefinition" for kind in _kinds_of(crd["spec"])]
    except UnicodeDecodeError:
        raise BadInput(f"The chart's file {path} is not text in UTF-8. Save it as UTF-8.") from None
    except (ShardctlError, ValueError, LookupError, TypeError):
        raise BadInput(f"The chart's file {path} is not a whole CRD in plain YAML. Fix it.") from None


def _kinds_of(spec: Json) -> list[Kind]:
    names, namespaced = spec["names"], spec["scope"] == "Namespaced"
    versions = (f"{spec['group']}/{version['name']}" for version in spec["versions"])
    return [Kind(version, names["kind"], names["plural"], namespaced) for version in versions]


def _files(folder: Path) -> Iterator[tuple[PurePath, bytes]]:
    for within, _, names in os.walk(folder, followlinks=True):
        for file in (Path(within, name) for name in names):
            yield from _unpacked(file.relative_to(folder), file.read_bytes())


def _unpacked(path: PurePath, content: bytes) -> Iterator[tuple[PurePath, bytes]]:
    """The file, or the files of a packed subchart."""
    if (path.parent.name, path.suffix) != ("charts", ".tgz"):
        yield path, content
        return
    try:
        with tarfile.open(fileobj=BytesIO(content)) as archive:
            for member in archive:
                if member.isfile() and (file := archive.extractfile(member)):
                    yield from _unpacked(path.parent / member.name, file.read())
    except (tarfile.TarError, EOFError, OSError):
        raise BadInput(f"The subchart {path} cannot be unpacked. Run `helm dependency build`.") from None
