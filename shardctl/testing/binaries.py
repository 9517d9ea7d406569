"""The programs of a control plane: from KUBEBUILDER_ASSETS, or else fetched once from conda-forge."""

import contextlib
import fcntl
import os
import shutil
import sys
from pathlib import Path

import platformdirs

from shardctl.model.errors import ShardctlError
from shardctl.testing.loop import LoopThread

_KUBERNETES = ("kubernetes-1.34", ("kubernetes-server=1.34", "kubernetes-client=1.34", "etcd"))
_SETS = {
    "etcd": _KUBERNETES,
    "kube-apiserver": _KUBERNETES,
    "kube-controller-manager": _KUBERNETES,
    "kubectl": _KUBERNETES,
    "helm3": ("helm-3", ("kubernetes-helm=3",)),
    "helm4": ("helm-4", ("kubernetes-helm=4",)),
    "prometheus": ("prometheus-2", ("prometheus=2",)),
    "bwrap": ("bubblewrap", ("bubblewrap",)),
}


def binary(name: str) -> Path:
    """The path of etcd, kube-apiserver, kube-controller-manager, kubectl, helm3, helm4, prometheus or (Linux) bwrap."""
    if assets := os.environ.get("KUBEBUILDER_ASSETS", "").strip():
        given = Path(assets, name).absolute()
        if os.access(given, os.X_OK):
            return given
        if name in ("etcd", "kube-apiserver"):  # the others are no part of the convention
            raise ShardctlError(f"KUBEBUILDER_ASSETS is {assets}, which has no {name}. Put it there, or unset it.")
    folder, specs = _SETS[name]
    prefix = platformdirs.user_cache_path("shardctl") / folder
    done = prefix / ".complete"
    if not done.exists():
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with open(f"{prefix}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # tests in parallel share the folder
            if not done.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                with contextlib.closing(LoopThread()) as thread:  # the caller may be on an event loop
                    thread.run(_fetch(specs, prefix))
                done.touch()
    return prefix / "bin" / name.rstrip("34")


async def _fetch(specs: tuple[str, ...], prefix: Path) -> None:
    try:
        import rattler
    except ModuleNotFoundError:
        raise ShardctlError(
            "Cannot fetch a control plane without py-rattler, which shardctl's image leaves out. Install it, or "
            "set KUBEBUILDER_ASSETS to a folder that holds etcd, kube-apiserver and kubectl."
        ) from None

    print(f"Fetching {', '.join(specs)} into {prefix}. This happens once.", file=sys.stderr)
    packages = prefix.with_name(f"{prefix.name}.packages")
    try:
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
        megabytes = sum(record.size or 0 for record in records) / 1e6
        print(f"Downloading {len(records)} packages, {megabytes:.0f} MB.", file=sys.stderr)
        await rattler.install(records, prefix, cache_dir=packages, show_progress=sys.stderr.isatty())
    except Exception as error:  # rattler's errors have no common base
        raise ShardctlError(
            f"Cannot fetch {', '.join(specs)} from conda-forge: {error}. Check the network, or set "
            "KUBEBUILDER_ASSETS to a folder that holds etcd, kube-apiserver and kubectl."
        ) from None
    finally:
        shutil.rmtree(packages, ignore_errors=True)
