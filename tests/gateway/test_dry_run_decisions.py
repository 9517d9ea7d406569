"""The decisions of a dry run that need no cluster."""

import pytest

from shardctl.cli.dry_run import lines_of
from shardctl.gateway.dry_run.differences import Field, changed_fields, is_heartbeat
from shardctl.gateway.dry_run.findings import name_pattern
from shardctl.gateway.dry_run.progress import Progress, outcome
from shardctl.gateway.dry_run.report import WARNING, Finding, Report

APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
A, B = {"name": "a", "x": 1}, {"name": "b", "x": 1}


@pytest.mark.parametrize(
    ("live", "written", "fields"),
    [
        ({"metadata": {"generation": 1, "managedFields": [1]}}, {"metadata": {"generation": 2}}, []),
        ({"a": {"b": 1}}, {"a": {"b": 2, "c.d": {}}}, [("a.b", "changed", 1, 2), ('a["c.d"]', "added", None, {})]),
        ({"a": [A, B]}, {"a": [B]}, [("a[name=a].name", "removed", "a"), ("a[name=a].x", "removed", 1)]),
        ({"a": [A, B]}, {"a": [B, A]}, [("a", "reordered")]),
        ({"a": ["x"]}, {"a": ["x", "y"]}, [("a[1]", "added", None, "y")]),
        ({"a": {"b": 1}}, {"a": "text"}, [("a", "changed")]),
        ({}, {"metadata": {"annotations": {APPLIED: "x"}}}, [(f'metadata.annotations["{APPLIED}"]', "added")]),
    ],
)
def test_changed_fields(live, written, fields):
    assert changed_fields(live, written, secret=False) == [Field(*each) for each in fields]


def test_of_a_secret_only_the_labels_have_values():
    written = {"data": {"key": "eA=="}, "metadata": {"labels": {"a": "b"}, "annotations": {"copy": "x"}}}
    shown = {field.path: field.after for field in changed_fields({}, written, secret=True)}
    assert shown == {"data.key": None, "metadata.annotations.copy": None, "metadata.labels.a": "b"}


@pytest.mark.parametrize(
    ("path", "before", "after", "expected"),
    [
        ("status.checked", "1969-01-01T00:00:00Z", "1970-01-01T00:00:01Z", True),
        ("status.expires", "1969-01-01T00:00:00Z", "1971-01-01T00:00:00Z", False),
        ("spec.template.restartedAt", "1969-01-01T00:00:00Z", "1970-01-01T00:00:01Z", False),
        ("status.checked", None, "1970-01-01T00:00:01Z", False),
        ("status.checked", "1969-01-01T00:00:00Z", "1970-13-01T00:00:01Z", False),
    ],
)
def test_a_heartbeat_moves_a_time_outside_the_spec_to_the_present(path, before, after, expected):
    assert is_heartbeat(Field(path, "changed", before, after), now=0) is expected


def test_names_that_differ_only_in_made_up_parts_are_alike():
    assert name_pattern("web-4f2a-xkcdq") == name_pattern("web-91bc-plmwz") != name_pattern("db-4f2a-xkcdq")


@pytest.mark.parametrize(
    ("progress", "expected"),
    [
        (Progress(), None),
        (Progress(quiet=True), ""),
        (Progress(timed_out=True), "still trying"),
        (Progress(quiet=True, exited="exited with the status 0"), "exited"),
        (Progress(locks=["waits"]), None),
        (Progress(quiet=True, locks=["waits"]), "waits"),
        (Progress(quiet=True, listed=False), None),
        (Progress(quiet=True, timed_out=True, listed=False), "never listed"),
        (Progress(quiet=True, timed_out=True, listed=False, connected=False), "no request"),
        (Progress(quiet=True, timed_out=True, unread=["Note"]), "Note"),
        (Progress(quiet=True, alive=False), None),
        (Progress(quiet=True, timed_out=True, alive=False), "may have exited"),
    ],
)
def test_only_an_operator_that_really_ran_ends_with_no_error(progress, expected):
    errors = outcome(progress)
    assert expected in errors[0] if expected else errors == (None if expected is None else [])


def test_the_text_is_safe_and_shows_a_long_value_where_it_differs():
    field = Field("data.x", "changed", "a" * 500 + "old", "a" * 500 + "new\x9b")
    report = Report(changes=[Finding("update", "ConfigMap", "n", "\x1b[2J[red]", fields=(field,))])
    lines = [line.plain for line in lines_of(report)]
    assert lines[0] == WARNING and all(line.isprintable() and len(line) < 120 for line in lines)
    assert "aold" in lines[4] and "anew" in lines[4] and lines[-1] == "1 change and 0 refusals."


def test_a_report_with_an_error_never_says_that_nothing_changes():
    assert not any("No changes" in line.plain for line in lines_of(Report(objects=1, errors=["It exited."])))
