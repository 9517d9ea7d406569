"""Run many copies of one Kubernetes operator in one cluster."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shardctl.library.context import Context
    from shardctl.library.declaration import Requeue, Watch
    from shardctl.library.operator import Operator
    from shardctl.library.proxying import Proxy
    from shardctl.library.reader import Reader
    from shardctl.library.typed import Object
    from shardctl.model.errors import ApiError, Invalid, NotOurs, OutOfScope, PermanentError

__all__ = [
    "ApiError",
    "Context",
    "Invalid",
    "NotOurs",
    "Object",
    "Operator",
    "OutOfScope",
    "PermanentError",
    "Proxy",
    "Reader",
    "Requeue",
    "Watch",
]


def __getattr__(name: str) -> object:
    # On first use, so that `shardctl --help` and the offline commands do not pay for the client.
    if name in __all__:
        for module in (
            "model.errors",
            "library.declaration",
            "library.operator",
            "library.typed",
            "library.proxying",
            "library.context",
        ):
            if found := getattr(import_module(f"{__name__}.{module}"), name, None):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
