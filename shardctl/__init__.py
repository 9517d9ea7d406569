"""Run many copies of one Kubernetes operator in one cluster."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shardctl.model.errors import ApiError, Invalid, NotOurs, OutOfScope, PermanentError
    from shardctl.sdk.admission import AdmissionContext
    from shardctl.sdk.context import Context
    from shardctl.sdk.declaration import Requeue, Watch
    from shardctl.sdk.operator import Operator
    from shardctl.sdk.proxying import Proxy
    from shardctl.sdk.quantity import Quantity
    from shardctl.sdk.reader import Reader
    from shardctl.sdk.resource import Object

__all__ = [
    "AdmissionContext",
    "ApiError",
    "Context",
    "Invalid",
    "NotOurs",
    "Object",
    "Operator",
    "OutOfScope",
    "PermanentError",
    "Proxy",
    "Quantity",
    "Reader",
    "Requeue",
    "Watch",
]
# Searched in order, so the modules that are slowest to import come last.
_MODULES = (
    "model.errors",
    "sdk.quantity",
    "sdk.declaration",
    "sdk.operator",
    "sdk.resource",
    "sdk.admission",
    "sdk.context",
    "sdk.proxying",
)


def __getattr__(name: str) -> object:
    # Each name is imported on first use, so that `shardctl --help` and the offline commands start quickly.
    if name in __all__:
        for module in _MODULES:
            if found := getattr(import_module(f"{__name__}.{module}"), name, None):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
