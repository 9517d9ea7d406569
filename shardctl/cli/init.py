"""`shardctl init`"""

import json
import re
from pathlib import Path
from string import Template

import click

from shardctl.cli.options import output_option
from shardctl.model.errors import BadInput, ShardctlError
from shardctl.model.names import check_name

_FILES = ("controller.py", "test_controller.py", "Dockerfile", "values.yaml")
_KIND = re.compile(r"[A-Z][A-Za-z0-9]{0,58}")  # with "List" added, a kind has at most 63 characters


@click.command(short_help="Write a small project for a new operator.")
@click.argument("name", help="The operator's name, such as caches. The project goes into a folder of that name.")
@click.option("--kind", metavar="KIND", show_default="NAME in the singular", help="The operator's kind, such as Cache.")
@output_option
def init(name: str, kind: str | None, output: str) -> None:
    """Write a typed operator, its test, a Dockerfile and chart values into the folder NAME. It overwrites nothing.

    \b
    Example:
      shardctl init caches
    """
    from importlib.metadata import version
    from importlib.resources import files

    from shardctl.sdk.crd import plural_of

    name = check_name("operator", name.strip())
    kind = _kind_for(name) if kind is None else kind.strip()
    if not _KIND.fullmatch(kind):
        raise BadInput(
            f"{kind!r:.100} cannot be the operator's kind. Give --kind with at most 59 letters and digits that start "
            "with a capital, such as Cache."
        )
    values = {"name": name, "kind": kind, "plural": plural_of(kind), "version": version("shardctl")}
    templates = files("shardctl.cli") / "project"
    texts = {
        Path(name, file): Template((templates / f"{file}.template").read_text("utf-8")).substitute(values)
        for file in _FILES
    }
    _write_all(Path(name), texts)
    if output == "json":
        click.echo(json.dumps({"operator": name, "kind": kind, "files": list(map(str, texts))}, indent=2))
    else:
        click.echo("".join(f"Wrote {path}\n" for path in texts), nl=False)
        click.echo(f"\nTest it on a local API server, which needs shardctl's `test` extra:\n  cd {name} && pytest")


def _kind_for(name: str) -> str:
    """`caches` and `cache-operator` both give Cache."""
    words = re.sub(r"-(operator|controller)$", "", name)
    singular = re.sub(r"(?<=ss|sh)es$|(?<=x)es$|(?<=[^siu])s$", "", re.sub(r"(?<=..)ies$", "y", words))
    return "".join(word.capitalize() for word in singular.split("-"))


def _write_all(folder: Path, texts: dict[Path, str]) -> None:
    """Write every file, or none."""
    written: list[Path] = []
    try:
        folder.mkdir(exist_ok=True)
        for path, text in texts.items():
            with path.open("x", encoding="utf-8") as file:
                written.append(path)
                file.write(text)
    except OSError as error:
        for path in written:
            path.unlink()
        if isinstance(error, FileExistsError):
            raise BadInput(f"{error.filename} exists already. Move it away, or choose another name.") from None
        raise ShardctlError(f"Cannot write to {folder}: {error.strerror}. Run this in another folder.") from None
