"""Check that the ownership protocol keeps its guarantees, and that it breaks them if any one safeguard is removed."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

MODEL = Path(__file__).with_name("ownership.pml")
COMPILER = os.environ.get("CC") or "cc"
TIMEOUT_SECONDS = 120  # for one command; the slowest takes a tenth of this
MEMORY_MEGABYTES = 1500
MAX_DEPTH = 500_000  # ten times the depth that the search of the protocol needs

NO_SPIN = """The Spin model checker is not on the PATH.
  apt-get install spin    # or build it from spinroot.com; conda-forge's `spin` is another program"""
NO_COMPILER = f"""Spin needs a C compiler, and `{COMPILER}` is not on the PATH.
  apt-get install gcc libc6-dev    # or name another in CC"""


class CheckError(Exception):
    """A tool is missing or did not finish, so there is no verdict."""


@dataclass(frozen=True, slots=True)
class Variant:
    name: str
    breaks: str | None  # the property that it must violate
    change: str


@dataclass(frozen=True, slots=True)
class Search:
    states: int
    violated: str | None
    complete: bool

    @classmethod
    def of(cls, output: str) -> "Search":
        """Read the verifier's report. It exits with 0, and can say "errors: 0", after a search that was cut short."""
        states = re.search(r"(\S+) states, stored", output)
        errors = re.search(r"errors: (\d+)", output)
        if not states or not errors:
            raise CheckError(f"The verifier gave no report:\n{output}")
        assertion = re.search(r"assertion violated (.+) \(at depth", output)
        violated = assertion[1] if assertion else "an unexpected check" if int(errors[1]) else None
        cut_short = re.search(r"Search not completed|max search depth too small|out of memory|MEMLIM bound", output)
        return cls(int(float(states[1])), violated, complete=not cut_short)

    def confirms(self, variant: Variant) -> bool:
        return self.violated == variant.breaks and (self.complete or self.violated is not None)

    def __str__(self) -> str:
        if self.violated:
            return f"breaks {self.violated}"
        return "holds" if self.complete else "search cut short"


def read_variants() -> list[Variant]:
    """The protocol, then each variant that the model lists."""
    listing = MODEL.read_text().partition("mtype = {")[2].partition("protocol\n};")[0]
    variants = [Variant("protocol", None, "nothing")]
    for line in listing.strip().splitlines():
        entry = re.fullmatch(r"\s*(\w+),\s*/\* (\w+): (.+) \*/", line)
        if not entry:
            raise CheckError(f"{MODEL.name} must list variants as `name, /* property: change */`, not: {line}")
        variants.append(Variant(entry[1], None if entry[2] == "nothing" else entry[2], entry[3]))
    return variants


def run(folder: Path, *command: str) -> str:
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        raise CheckError(f"`{' '.join(command)}` did not finish in {TIMEOUT_SECONDS} s.") from None
    output = done.stdout + done.stderr
    if done.returncode:
        raise CheckError(f"`{' '.join(command)}` exited with {done.returncode}:\n{output}")
    return output


def require_tools(folder: Path) -> None:
    try:
        is_spin = run(folder, "spin", "-V").startswith("Spin Version")
    except (OSError, CheckError):
        is_spin = False
    if not is_spin:
        raise CheckError(NO_SPIN)
    if not shutil.which(COMPILER):
        raise CheckError(NO_COMPILER)


def spin(folder: Path, variant: Variant, *options: str) -> str:
    # A variant that must break `one_hook` may break `settled` too. Do not check that, or it would be found first.
    settle = [] if variant.breaks == "one_hook" else ["-DSETTLE"]
    return run(folder, "spin", f"-P{COMPILER} -E -x c", f"-DVARIANT={variant.name}", *settle, *options, MODEL.name)


def search(folder: Path, variant: Variant, *, shortest: bool) -> Search:
    spin(folder, variant, "-a")
    # The search of a broken variant stops early, so compiling is most of its cost, and it is not optimised.
    # Breadth first is slower, but its counterexample is short enough to read.
    mode = ["-O1", "-DBFS"] if shortest else ["-O0"] if variant.breaks else ["-O1"]
    run(folder, COMPILER, "-w", *mode, "-DSAFETY", "-DNOREDUCE", f"-DMEMLIM={MEMORY_MEGABYTES}", "-o", "pan", "pan.c")
    return Search.of(run(folder, "./pan", "-n", "-w20", f"-m{MAX_DEPTH}"))


def counterexample(folder: Path, variant: Variant) -> list[str]:
    """The steps of the last search's counterexample, as the model's printf calls describe them."""
    replay = spin(folder, variant, "-t", "-T", "-B").partition("spin: " + MODEL.name)[0]
    return [line for line in replay.splitlines() if line.startswith(("actor", "shard", "someone", "faults"))]


def check(folder: Path, variants: list[Variant], *, trace: bool) -> list[str]:
    """Print a row for each variant, and return the names of those whose result is not the expected one."""
    failed = []
    print(f"{'':4}  {'variant':26} {'result':16} {'states':>9} {'seconds':>7}  what it changes", flush=True)
    for variant in variants:
        started = time.monotonic()
        found = search(folder, variant, shortest=trace)
        seconds = time.monotonic() - started
        if not found.confirms(variant):
            failed.append(variant.name)
        verdict = "FAIL" if variant.name in failed else "ok"
        result = f"{found!s:16} {found.states:9,} {seconds:7.1f}"
        print(f"{verdict:4}  {variant.name:26} {result}  {variant.change}", flush=True)
        if trace and found.violated:
            for step in counterexample(folder, variant):
                print(f"{'':8}{step}")
    return failed


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m scenarios.model_check", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="VARIANT", help="check only these, and print their counterexamples")
    names = parser.parse_args().names
    try:
        known = {variant.name: variant for variant in read_variants()}
        if unknown := [name for name in names if name not in known]:
            parser.error(f"no variant is called {unknown[0]}. Choose from: {', '.join(known)}")
        with tempfile.TemporaryDirectory(prefix="shardctl-model-") as temporary:
            folder = Path(temporary)
            require_tools(folder)
            shutil.copy(MODEL, folder)
            failed = check(folder, [known[name] for name in names or known], trace=bool(names))
    except CheckError as error:
        print(error, file=sys.stderr)
        return 1
    if failed:
        print("\nThe protocol must hold in a complete search, and each other variant must break its property.")
        print(f"  {parser.prog} {' '.join(failed)}    # prints any counterexample")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
