"""`shardctl import`"""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import click

import shardctl
from shardctl.cli.files import describe, read_documents
from shardctl.cli.options import output_option
from shardctl.cli.sections import step_lines
from shardctl.cli.serving import split_names
from shardctl.cli.terminal import Lines, prose, report, show, text
from shardctl.commands.importing.conversion import Conversion, Request, convert
from shardctl.commands.importing.steps import CATCH_ALL
from shardctl.commands.importing.vendor import Vendor
from shardctl.model.errors import BadInput
from shardctl.model.names import MAX_SHARD_NAME, check_name

_STEPS = "steps.txt"


@click.command("import", short_help="Turn a vendor's manifests into chart values for teams.")
@click.option(
    "-f",
    "--filename",
    "files",
    type=click.Path(readable=False, allow_dash=True),
    multiple=True,
    required=True,
    help="Read the vendor's manifests, with its CRDs, from a file, from - for stdin, or from a folder such as an OLM "
    "bundle. Can be repeated.",
)
@click.option("--operator", required=True, metavar="NAME", help="A name for the operator, which all its shards share.")
@click.option("--output-dir", required=True, metavar="DIR", help="Where to write the values, the charts and steps.txt.")
@click.option("--image", metavar="IMAGE", help="shardctl's own image, such as registry.example.com/shardctl:1.0.")
@click.option(
    "--team",
    "teams",
    multiple=True,
    metavar="NAME[=A,B]",
    show_default="team-a and team-b",
    help="A team to print the commands for. Its pod runs in the namespace NAME. It serves that namespace, or the "
    "namespaces after the equals sign. Can be repeated.",
)
@click.option("-n", "--namespace", metavar="NAME", help="The vendor's namespace, if its manifests name none.")
@click.option(
    "--workload",
    metavar="NAME",
    show_default="the one that may write the kinds",
    help="The Deployment or StatefulSet that is the operator.",
)
@click.option("--container", metavar="NAME", help="The operator's container, if its pod has several.")
@click.option(
    "--kind",
    "kinds",
    multiple=True,
    metavar="KIND",
    show_default="those with /finalizers in the role, or else /status",
    help="A kind to split. Repeat it for each.",
)
@click.option(
    "--leader-lease",
    "leader_leases",
    multiple=True,
    metavar="NAME",
    help="The operator's leader-election Lease, if the manifests do not name it. Can be repeated.",
)
@click.option("--overwrite", is_flag=True, help="Replace the files of an earlier import, with any edits to them.")
@output_option
def import_(
    files: tuple[str, ...],
    operator: str,
    output_dir: str,
    image: str | None,
    teams: tuple[str, ...],
    namespace: str | None,
    workload: str | None,
    container: str | None,
    kinds: tuple[str, ...],
    leader_leases: tuple[str, ...],
    overwrite: bool,
    output: str,
) -> None:
    """Write chart values that run a vendor's operator as teams, and print the commands to install them and to go back.

    It needs no cluster. Each guess has a comment in the values, and what it cannot settle is a warning.

    \b
    Example:
      shardctl import -f cert-manager.yaml --operator cert-manager --output-dir teams
    """
    folder = _folder(output_dir)
    request = Request(
        check_name("operator", operator.strip()),
        folder,
        _teams(teams or ("team-a", "team-b")),
        image,
        None if namespace is None else check_name("namespace", namespace.strip()),
        workload and workload.strip(),
        container and container.strip(),
        split_names("--kind", kinds),
        split_names("--leader-lease", leader_leases),
    )
    vendor, sources = Vendor(), set()
    for documents, source in read_documents(files, skip=Path(folder, "charts").resolve()):
        vendor.add(documents, source)
        sources.add(Path(source).resolve())
    result = convert(vendor, request, describe(files))

    steps = "".join(f"{line.plain}\n" for line in (*_warning_lines(result), *_step_lines(result)))
    written = {**result.files, _STEPS: steps}
    if read := [name for name in written if Path(folder, name).resolve() in sources]:
        raise BadInput(f"{folder}/{read[0]} is part of the input, so nothing was written. Give another --output-dir.")
    _write(
        Path(folder),
        {**{name: each.encode() for name, each in written.items()}, **dict(_charts())},
        overwrite=overwrite,
    )
    summary = {
        "workload": result.workload,
        "namespace": result.namespace,
        "kinds": result.kinds,
        "files": [f"{folder}/{name}" for name in (*written, "charts")],
        "warnings": result.warnings,
        "steps": result.steps,
        "stepsBack": result.steps_back,
    }
    plurals = ", ".join(kind.partition(".")[0] for kind in result.kinds)
    lead = [
        *prose(f"Imported {result.workload} in {result.namespace}. The kinds to split are {plurals}."),
        *prose(f"Wrote {', '.join(written)} and the charts to {folder}."),
        text(),
    ]
    report(output, summary, [*lead, *_step_lines(result)])
    if result.warnings and output == "text":
        show([text(), *_warning_lines(result)][:-1], stderr=True)


def _folder(typed: str) -> str:
    """The folder as the printed commands name it. With "./", neither Helm nor a shell takes it for something else."""
    if not typed.strip() or not typed.isprintable() or {",", '"'} & set(typed):
        raise BadInput(
            "--output-dir is empty, or has a comma, a double quote or a control character. Helm's -f cannot read "
            "such a path."
        )
    path = Path(typed)
    return str(path) if path.is_absolute() or not path.parts else f"./{path}"


def _teams(typed: tuple[str, ...]) -> dict[str, list[str]]:
    teams: dict[str, list[str]] = {}
    for each in typed:
        name, equals, listed = (part.strip() for part in each.partition("="))
        if check_name("team", name, MAX_SHARD_NAME) in (*teams, CATCH_ALL, "dry-run", "webhook-only"):
            raise BadInput(f"--team {name} is the name of another release. Give each team a name of its own.")
        namespaces = [check_name("namespace", word.strip()) for word in (listed if equals else name).split(",")]
        for other, served in teams.items():
            if both := set(namespaces) & set(served):
                raise BadInput(f"The teams {other} and {name} would both serve {min(both)}. Give it to one of them.")
        teams[name] = namespaces
    return teams


def _charts() -> Iterator[tuple[str, bytes]]:
    """A wheel has the charts inside the package, and a checkout has them beside it."""
    package = Path(shardctl.__file__).parent
    root = package if (package / "charts").is_dir() else package.parent / "manifests"
    for path in sorted((root / "charts").rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts:
            yield str(path.relative_to(root)), path.read_bytes()


def _write(folder: Path, files: Mapping[str, bytes], *, overwrite: bool) -> None:
    # Helm would render a template that is left over from another version's charts.
    templates = [
        path for chart in ("shardctl", "shardctl-shard") for path in folder.glob(f"charts/{chart}/templates/*")
    ]
    existing = [
        path for path in dict.fromkeys([*(folder / name for name in files), *templates]) if os.path.lexists(path)
    ]
    if existing and not overwrite:
        raise BadInput(f"{existing[0]} exists, so nothing was written. Give another --output-dir, or --overwrite.")
    try:
        for name in files:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        for path in existing:
            path.unlink()
        for name, data in files.items():
            with open(folder / name, "xb") as file:
                file.write(data)
    except OSError as error:
        raise BadInput(f"Cannot write {error.filename or folder}: {error.strerror}. Check --output-dir.") from None


def _warning_lines(result: Conversion) -> Lines:
    for warning in result.warnings:
        yield from prose(f"Warning: {warning}", style="yellow")
        yield text()


def _step_lines(result: Conversion) -> Lines:
    yield text(
        "From the vendor's install to teams" + (", after you have read the warnings" if result.warnings else ""), "bold"
    )
    yield from step_lines(result.steps)
    yield text()
    yield text("Back to the vendor's install", "bold")
    yield from step_lines(result.steps_back)
