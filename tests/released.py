"""The published versions of shardctl, for tests of an upgrade. The fixture `released` has 0.1.0."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

VERSION_0_1 = "dfa7c73"
VERSION_0_2 = "dd654e3"
_ROOT = Path(__file__).parent.parent


@dataclass(frozen=True)
class Released:
    """`start` and `shardctl` are those of `Cluster`, with the released code in place of today's."""

    folder: Path  # the whole tree of the commit, charts included
    commit: str

    @classmethod
    def unpack(cls, folder, commit=VERSION_0_1, *paths):
        archive = subprocess.run(["git", "-C", _ROOT, "archive", commit, *paths], capture_output=True)
        if archive.returncode:
            pytest.fail(
                f"The released commit {commit} is missing from {_ROOT}, as in a shallow clone. "
                f"Run `git fetch --unshallow`. git said: {archive.stderr.decode().strip()}",
                pytrace=False,
            )
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        return cls(folder, commit)

    def start(self, cluster, *arguments, kubeconfig=None, env=None):
        return cluster.start(*arguments, kubeconfig=kubeconfig, env=self._with_path(env))

    def shardctl(self, cluster, *arguments, kubeconfig=None, env=None):
        return cluster.shardctl(*arguments, kubeconfig=kubeconfig, env=self._with_path(env))

    def python(self, cluster, *arguments, kubeconfig=None, env=None):
        """Start a Python program that imports the released package."""
        return cluster.spawn([sys.executable, "-P", *arguments], kubeconfig=kubeconfig, env=self._with_path(env))

    def _with_path(self, env):
        return {**(env or {}), "PYTHONPATH": str(self.folder)}
