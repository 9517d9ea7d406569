"""Prometheus metrics. Names follow controller-runtime's where the meaning is the same. No label names an object."""

from functools import cache

from prometheus_client import Counter, Gauge, Histogram

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)

_reconciles = Counter("controller_runtime_reconcile_total", "Reconciles, by outcome.", ["controller", "result"])
_reconcile_errors = Counter("controller_runtime_reconcile_errors_total", "Reconciles that failed.", ["controller"])
_reconcile_seconds = Histogram(
    "controller_runtime_reconcile_time_seconds", "How long a reconcile took.", ["controller"], buckets=_SECONDS
)
queue_depth = Gauge("workqueue_depth", "Objects that wait for a worker.", ["name"])
queue_adds = Counter("workqueue_adds_total", "Objects put in the queue.", ["name"])
queue_retries = Counter("workqueue_retries_total", "Retries after a failure.", ["name"])
queue_seconds = Histogram(
    "workqueue_queue_duration_seconds", "How long an object waited for a worker.", ["name"], buckets=_SECONDS
)
work_seconds = Histogram(
    "workqueue_work_duration_seconds", "How long a worker spent on an object.", ["name"], buckets=_SECONDS
)
unfinished_work = Gauge("workqueue_unfinished_work_seconds", "How long all running work has run, in total.", ["name"])
longest_running = Gauge(
    "workqueue_longest_running_processor_seconds", "How long the oldest running work has run.", ["name"]
)
_active_workers = Gauge("controller_runtime_active_workers", "Workers that are busy.", ["controller"])
max_workers = Gauge(
    "controller_runtime_max_concurrent_reconciles", "Workers, which all the kinds share.", ["controller"]
)
longest_wait = Gauge("shardctl_longest_wait_seconds", "How long the oldest object in the queue has waited.", ["name"])
build_info = Gauge("shardctl_build_info", "Always 1. Its label is the version of shardctl.", ["version"])
operator_info = Gauge(
    "shardctl_operator_info", "Always 1. It has the operator's own version.", ["operator", "shard", "version"]
)
requests = Counter("rest_client_requests_total", "Requests to the API server.", ["code", "method", "host"])
rate_limit_seconds = Histogram(
    "rest_client_rate_limiter_duration_seconds", "How long a request waited because of --qps.", buckets=_SECONDS
)
leases_held = Gauge("shardctl_leases_held", "Partitions whose Lease this instance holds.", ["operator", "shard"])
objects_held = Gauge("shardctl_objects_held", "Objects that this instance owns.", ["operator", "shard", "kind"])
handover_seconds = Histogram(
    "shardctl_handover_seconds",
    "From seeing that an object must leave to the removal of its claim.",
    ["operator", "shard"],
    buckets=_SECONDS,
)
gateway_refusals = Counter(
    "shardctl_gateway_refusals_total",
    "The operator's requests that the gateway refused.",
    ["operator", "shard", "rule"],
)
gateway_withheld = Counter(
    "shardctl_gateway_withheld_deletes_total",
    "The operator's deletes that the gateway reported as successful and did not send.",
    ["operator", "shard"],
)

leader = Gauge("leader_election_master_status", "1 on the coordinator that leads.", ["name"])
problems = Gauge("shardctl_problems", "Objects or shards that have a problem.", ["operator", "shard", "problem"])
shard_objects = Gauge("shardctl_shard_objects", "Objects that a shard has claimed.", ["operator", "shard"])
shard_instances = Gauge("shardctl_shard_instances", "Live instances that hold a partition.", ["operator", "shard"])


def reconciled(controller: str, result: str, seconds: float) -> None:
    total, errors, times = _series(controller, result)
    total.inc()
    times.observe(seconds)
    if result == "error":
        errors.inc()


@cache
def active_workers_of(kind: str) -> Gauge:
    return _active_workers.labels(kind.lower())


@cache
def _series(controller: str, result: str) -> tuple[Counter, Counter, Histogram]:
    total = _reconciles.labels(controller, result)
    return total, _reconcile_errors.labels(controller), _reconcile_seconds.labels(controller)
