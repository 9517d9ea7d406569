"""Makes known what keeps going wrong with a timer or a daemon, and what the API server refuses any hook."""

from shardctl.hooks.redaction import SecretRedactor
from shardctl.hooks.served import ServedObject
from shardctl.instance.outcomes import Outcome, error_text
from shardctl.instance.workload import HeldPartition


class ErrorReporter:
    """A `source` names one line of work on an object, such as "timer measure"."""

    def __init__(self, partition: HeldPartition) -> None:
        self._partition = partition
        self._refusals: dict[ServedObject, dict[str, str]] = {}  # the 403 that each source's last run has met

    @property
    def refusals(self) -> list[str]:
        return [text for by_source in self._refusals.values() for text in by_source.values()]

    def failed(
        self, served: ServedObject, source: str, error: Exception, witness: SecretRedactor, pause: float | None
    ) -> None:
        """With no `pause`, it is not tried again until the next reconcile."""
        witness.work, refusal = f"The {source}", witness.refusal(error)
        self._partition.failures.failed(served.obj, source, witness.tell(error))
        self.refused(served, source, refusal.public if refusal else None)
        if pause is None:
            details = {"error": witness.redact(error_text(error)), "retry": "after the next reconcile"}
        else:
            outcome = Outcome.failed(error, pause, witness.redact)
            details = outcome.details | ({"exception": outcome.trace} if outcome.trace else {})
        role, _, name = source.partition(" ")
        self._partition.cache_group.log.error(f"{role} failed", object=str(served.owned.slot), name=name, **details)

    def mended(self, served: ServedObject, source: str) -> None:
        self._partition.failures.mended(served.owned.slot, source)
        self.refused(served, source, None)

    def refused(self, served: ServedObject, source: str, refusal: str | None) -> None:
        by_source = self._refusals.pop(served, {})
        if by_source.pop(source, None) != refusal:
            self._partition.cache_group.on_health()
        if refusal:
            by_source[source] = refusal
        if by_source:
            self._refusals[served] = by_source

    def forget(self, served: ServedObject) -> None:
        self._partition.failures.forget(served.owned.slot)
        if self._refusals.pop(served, None):
            self._partition.cache_group.on_health()
