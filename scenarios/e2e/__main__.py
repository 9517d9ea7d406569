"""The command behind `make e2e`."""

import shutil
import signal
import tempfile
from pathlib import Path

import click

from scenarios.e2e.installation import Installation
from scenarios.e2e.scenario import Scenario
from scenarios.e2e.versions import VersionChange
from shardctl.telemetry import logs

LANGUAGES = ["go", "python"]


@click.command()
@click.option("--kubeconfig", required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--image", required=True, metavar="REPOSITORY:TAG", help="shardctl's image, which the nodes can run.")
@click.option("--only", type=click.Choice([*LANGUAGES, "versions"]), help="Default: all, one after the other.")
@click.option("--moves", type=click.IntRange(0), default=10, show_default=True)
@click.option("--apart", type=click.IntRange(0), default=30, show_default=True, help="Seconds between moves.")
@click.option(
    "--calm", type=click.IntRange(0), default=40, show_default=True, help="Seconds that Leases must stay put."
)
def e2e(kubeconfig, image, only, **pace):
    """Install both charts in a cluster that is only for this test. Move objects and replace pods under steady edits.

    Then take the tutorial's operator through a change of its API's version.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that SIGTERM also uninstalls everything
    logs.configure("error", "text")
    languages = [each for each in LANGUAGES if only in (None, each)]
    if ":" not in image.rpartition("/")[2] or "@" in image:
        raise click.UsageError("The image needs a tag, as in: make e2e KUBECONFIG=FILE IMAGE=shardctl:dev")
    if "go" in languages and not shutil.which("go"):
        raise click.UsageError("The operator behind the sidecar is built here. Install Go, or give --only python.")
    failures = []
    with Installation(kubeconfig, image).platform() as installation, tempfile.TemporaryDirectory() as folder:
        for language in languages:
            if language == "go":
                installation.upload_go_operator(folder)
            click.echo(
                f"{language}: the longest wait to reconcile an object that did not move, in seconds\n  team a   team b"
            )
            failures += (f"{language}: {each}" for each in Scenario(installation, language, **pace).run())
        if only in (None, "versions"):
            click.echo("versions: the seconds that each step took")
            failures += (f"versions: {each}" for each in VersionChange(installation, folder).run())
    click.echo("\n".join([f"{len(failures):8} failures", *failures[:50]]))
    raise SystemExit(bool(failures))


e2e()
