"""`shardctl gateway --dry-run`: print the report, or write it to a folder."""

import json
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path

import click
import msgspec
from rich.text import Text

from shardctl.cli import terminal
from shardctl.cli.process import ServingProcess
from shardctl.cli.terminal import Lines, count, text
from shardctl.gateway.dry_run.differences import Field
from shardctl.gateway.dry_run.report import WARNING, Finding, Report
from shardctl.gateway.dry_run.serving import STOPPED, DryRun
from shardctl.model.errors import BadInput, ShardctlError
from shardctl.model.objects import path_of
from shardctl.telemetry import logs

_MAX_FIELDS, _MAX_VALUE, _CONTEXT = 20, 80, 20
_HEADINGS = {"create": "Would create", "update": "Would change", "delete": "Would delete"}


def run_dry(process: ServingProcess, prepare: Callable[[], DryRun], output: str, folder: Path | None) -> int:
    """Return the exit status. `prepare` checks the flags, so that their errors reach the folder too."""

    def run() -> Report:
        dry_run = prepare()
        if process.log_format == "json":
            click.echo(json.dumps({"time": _now(), "level": "warning", "event": WARNING}), err=True)
        else:
            click.echo(WARNING, err=True)
        process.run(dry_run.serve, "shardctl", dry_run.ended)
        return dry_run.report

    if folder is None:
        report = run()
        logs.drain(1)
        terminal.report(output, report, lines_of(report))
        return report.status
    _replace(folder, "report", "The dry run has not ended.")
    try:
        report = run()
        status = report.status
    except ShardctlError as error:
        report, status = Report(errors=[str(error)]), 2 if isinstance(error, BadInput) else 1
    except Exception as error:  # whoever waits for the folder would otherwise wait for ever
        logs.log.error("the dry run has failed", exc_info=True)
        report, status = Report(errors=[f"The gateway has failed with {type(error).__name__}. See its log."]), 1

    def write() -> None:
        plain = "\n".join(line.plain for line in lines_of(report))
        _replace(folder, "report", json.dumps(msgspec.to_builtins(report), indent=2) if output == "json" else plain)
        _replace(folder, "status", str(status))
        logs.log.info("report written", folder=str(folder), status=status)

    if STOPPED in report.errors:
        write()
    else:
        process.stay(write)
    return status


def _now() -> str:
    return datetime.now(UTC).isoformat().replace("+00:00", "Z")


def _replace(folder: Path, name: str, content: str) -> None:
    """A reader never sees part of a file. An earlier status is removed first, as it says that the report is there."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "status").unlink(missing_ok=True)
        new = folder / f".{name}"
        new.write_text(f"{content}\n", encoding="utf-8")
        new.replace(folder / name)
    except OSError as error:
        raise BadInput(f"Cannot write to {folder}: {error.strerror}. Give --report-dir another folder.") from None


def lines_of(report: Report) -> Lines:
    yield text(report.warning, "yellow")
    if report.shard:
        yield text(f"The shard {report.shard} ({report.scope}) would have {count(report.objects, 'object')}.")
    for verb, heading in _HEADINGS.items():
        yield from _section(heading, [each for each in report.changes if each.verb == verb])
    yield from _section("Refused", report.refusals, verbs=True)
    yield from _section("The gateway would withhold the delete of", report.withheld)
    yield from _section("Without --cluster-duties, the gateway would hold back the update of", report.held_back)
    yield from _section("Not counted, as only a time would be set to the present in", report.heartbeats)
    yield text()
    for error in report.errors:
        yield text(f"Error: {error}", "red")
    if report.changes or report.refusals:
        yield text(f"{count(len(report.changes), 'change')} and {count(len(report.refusals), 'refusal')}.", "bold")
    elif not report.errors:
        yield text(
            "No changes." if report.objects else "No changes, but the operator had nothing to reconcile.", "bold"
        )


def _section(heading: str, findings: list[Finding], *, verbs: bool = False) -> Iterator[Text]:
    if findings:
        yield from (text(), text(f"{heading}:", "bold"))
    for each in findings:
        where = path_of((each.namespace, each.name)) if each.name else each.namespace and f"in {each.namespace}"
        words = (each.verb if verbs else "", each.kind, where, each.subresource and f"({each.subresource})")
        if each.kind:
            yield text("  " + " ".join(filter(None, words)))
        if each.message:
            yield text(("    " if each.kind else "  ") + each.message)
        yield from (text(f"    {field.path}: {_change(field)}") for field in each.fields[:_MAX_FIELDS])
        if more := each.fields[_MAX_FIELDS:]:
            yield text(f"    and {count(len(more), 'more field')}, which -o json shows")


def _change(field: Field) -> str:
    """A long value is shown from just before its first difference."""
    values = [json.dumps(value, ensure_ascii=False) for value in (field.before, field.after) if value is not None]
    differing = (index for index, column in enumerate(zip(*values, strict=False)) if len(set(column)) > 1)
    start = max(0, next(differing, 0) - _CONTEXT) if any(len(value) > _MAX_VALUE for value in values) else 0
    end = start + _MAX_VALUE
    shown = [("..." if start else "") + value[start:end] + ("..." if value[end:] else "") for value in values]
    return " -> ".join(shown) if len(shown) == 2 else " ".join([field.change, *shown])
