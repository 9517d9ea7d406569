"""Receive the metrics that tasks send with operator_sdk.util.osdk_metric, and serve them with the instance's own."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, Annotated

import msgspec
from prometheus_client import REGISTRY, Gauge, Histogram, Metric, Summary
from prometheus_client.core import CounterMetricFamily, UnknownMetricFamily
from prometheus_client.registry import Collector

from shardctl.model.errors import BadInput
from shardctl.telemetry.logs import log

if TYPE_CHECKING:
    from aiohttp import web

PORT = 5050  # where osdk_metric sends, unless its task gives an `address`
_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)  # the default of Go's client
_TYPES = ("counter", "gauge", "histogram", "summary")


class _Change(msgspec.Struct):
    increment: bool | None = None
    decrement: bool | None = None
    add: float | None = None
    subtract: float | None = None
    set: float | None = None
    set_to_current_time: bool | None = None
    observe: float | None = None


class _Request(msgspec.Struct):
    name: Annotated[str, msgspec.Meta(min_length=1, max_length=500)]
    description: str = ""
    counter: _Change | None = None
    gauge: _Change | None = None
    histogram: _Change | None = None
    summary: _Change | None = None


class _Counter(Collector):
    """A counter that keeps its name, where prometheus_client would add _total. Without that suffix it is untyped."""

    def __init__(self, name: str, description: str) -> None:
        self._name = name
        self._description = description
        self.value = 0.0
        REGISTRY.register(self)

    def collect(self) -> Iterator[Metric]:
        metric_class = CounterMetricFamily if self._name.endswith("_total") else UnknownMetricFamily
        yield metric_class(self._name, self._description, value=self.value)


_Metric = _Counter | Gauge | Histogram | Summary
_metrics: dict[str, tuple[str, _Metric]] = {}  # by name, with its type


def record(body: bytes) -> None:
    """Apply one request from osdk_metric. The first request for a name creates the metric."""
    try:
        sent = msgspec.json.decode(body, type=_Request)
    except msgspec.DecodeError as error:
        raise BadInput(f"This is not a metric: {error}. Send it with operator_sdk.util.osdk_metric.") from None
    changes = [(each, getattr(sent, each)) for each in _TYPES if getattr(sent, each) is not None]
    if len(changes) != 1:
        raise BadInput(f"{sent.name} has {len(changes)} types. Give one of {', '.join(_TYPES)}.")
    [(asked, change)] = changes
    if sent.name not in _metrics:
        _metrics[sent.name] = asked, _register(asked, sent.name, sent.description)
    made_as, metric = _metrics[sent.name]
    if made_as != asked and {made_as, asked} != {"histogram", "summary"}:
        raise BadInput(f"{sent.name} is a {made_as}, and cannot become a {asked}. Choose another name.")
    match metric:
        case _Counter():
            step = 1 if change.increment else change.add or 0
            if step < 0:
                raise BadInput(f"{sent.name} is a counter, and cannot go down. Use a gauge.")
            metric.value += step
        case Gauge():
            _change_gauge(metric, change)
        case _:
            metric.observe(change.observe or 0)


def _register(type: str, name: str, description: str) -> _Metric:
    try:
        if type == "histogram":
            return Histogram(name, description, buckets=_BUCKETS)
        if type == "counter":
            return _Counter(name, description)
        return Gauge(name, description) if type == "gauge" else Summary(name, description)
    except ValueError as error:
        raise BadInput(f"{name} cannot name a metric: {error}. Choose another name.") from None


def _change_gauge(gauge: Gauge, change: _Change) -> None:
    if change.increment or change.decrement:
        gauge.inc(1 if change.increment else -1)
    elif change.add or change.subtract:
        gauge.inc(change.add or -(change.subtract or 0))
    elif change.set is not None:
        gauge.set(change.set)
    elif change.set_to_current_time:
        gauge.set_to_current_time()


class MetricsReceiver:
    def __init__(self, runner: "web.AppRunner") -> None:
        self._runner = runner
        self._binding = asyncio.Lock()
        self._warned = False

    async def listen(self) -> None:
        """Bind the port if it is free. Called before each run, as the instance that had the port may have exited."""
        from aiohttp import web

        async with self._binding:
            if self._runner.addresses:
                return
            site = web.TCPSite(self._runner, "127.0.0.1", PORT)
            try:
                await site.start()
            except OSError as error:
                await site.stop()
                if not self._warned:
                    log.warning("osdk_metric's port is in use by another process", port=PORT, cause=error.strerror)
                self._warned = True


async def receive_metrics(_reader: object) -> AsyncIterator[MetricsReceiver]:
    """The operator's lifespan hook. The receiver becomes `ctx.state`."""
    from aiohttp import web  # slow to import, and not needed to read a watches.yaml

    async def receive(request: web.Request) -> web.Response:
        try:
            record(await request.read())
        except BadInput as error:
            return web.Response(status=400, text=str(error))
        return web.Response()

    app = web.Application()
    app.router.add_post("/metrics", receive)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        yield MetricsReceiver(runner)
    finally:
        await runner.cleanup()
