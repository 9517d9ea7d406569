"""`make safeguards`: remove each safeguard from a copy of the source, and check that its test then fails."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from scenarios.safeguards import charts, children, coordinator, drivers, gateway, hooks, instance, ownership

ROOT = Path(__file__).parents[2]
SAFEGUARDS = [
    safeguard
    for module in (charts, children, coordinator, drivers, gateway, hooks, instance, ownership)
    for safeguard in module.SAFEGUARDS
]


def is_stale(safeguard):
    """A safeguard must name exactly one place in the source, and exactly one test."""
    test_file, words = safeguard.test.split()
    source, tests = ROOT / safeguard.file, ROOT / test_file
    return not (
        source.exists()
        and tests.exists()
        and source.read_text().count(safeguard.text) == 1
        and len(re.findall(rf"def test_\w*{words}", tests.read_text())) == 1
    )


def outcome(safeguard):
    """Run the test without the safeguard. Return whether it failed, and the first line of its error."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "source")
        shutil.copytree(ROOT, copy, symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__"))
        source = copy / safeguard.file
        source.write_text(source.read_text().replace(safeguard.text, safeguard.without))
        file, words = safeguard.test.split()
        command = [sys.executable, "-m", "pytest", "-xq", "--tb=line", "--show-capture=no", file, "-k", words]
        done = subprocess.run(command, cwd=copy, env=os.environ | {"PYTHONPATH": copy}, capture_output=True, text=True)
    return "1 failed" in done.stdout, next((line for line in done.stdout.splitlines() if line.startswith("E ")), "")


@click.command()
@click.argument("words", default="")
@click.option("--stale-only", is_flag=True, help="Only check that each safeguard still matches the source.")
def main(words, stale_only):
    """Check the safeguards whose description has WORDS, or all. A test may wait a minute before it fails."""
    stale = [f"{each.file}: {each.failure}" for each in SAFEGUARDS if is_stale(each)]
    if stale:
        raise click.ClickException(
            "These safeguards no longer match their source or test. Update them:\n" + "\n".join(stale)
        )
    if stale_only:
        return
    chosen = [each for each in SAFEGUARDS if words in each.failure]
    missed = 0
    with ThreadPoolExecutor(4) as pool:
        for safeguard, (caught, why) in zip(chosen, pool.map(outcome, chosen), strict=True):
            click.echo(f"{'caught' if caught else 'MISSED'}  {safeguard.failure}\n        {why[4:150]}")
            missed += not caught
    raise SystemExit(bool(missed))


if __name__ == "__main__":
    main()
