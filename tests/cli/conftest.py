import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import structlog
from click.testing import CliRunner

from shardctl.cli import main
from shardctl.telemetry import logs


class Commands:
    """Calls `shardctl` in this process. A crash is raised, and never mistaken for exit status 1."""

    def __init__(self, kubeconfig):
        self.kubeconfig = kubeconfig

    def __call__(self, *arguments, status=0, kubeconfig=None, input=None, env=None):
        env = {"KUBECONFIG": str(kubeconfig or self.kubeconfig), "FORCE_COLOR": None, "NO_COLOR": None, **(env or {})}
        result = CliRunner().invoke(
            main, list(map(str, arguments)), input, env, catch_exceptions=False, prog_name="shardctl"
        )
        assert status is None or result.exit_code == status, result.output
        result.words = " ".join(result.output.split())
        return result

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "-o", "json", **options).stdout or "null")

    def start(self, *arguments, **options):
        """The future of `json`, for a command that the test must act during."""
        pool = ThreadPoolExecutor(1)
        future = pool.submit(self.json, *arguments, **options)
        pool.shutdown(wait=False)
        return future


@pytest.fixture
def offline(tmp_path):
    return Commands(tmp_path / "no-kubeconfig")


@pytest.fixture
def cli(cluster, monkeypatch):
    # Instances log from this process too, and must not write into a command's output.
    before = structlog.get_config()
    structlog.configure(logger_factory=structlog.PrintLoggerFactory(sys.stderr))
    monkeypatch.setattr(logs, "configure", lambda *_: None)
    yield Commands(cluster.kubeconfig)
    structlog.configure(**before)
