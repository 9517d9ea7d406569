"""How long to wait before a retry."""

from dataclasses import dataclass

from shardctl.model.errors import ApiError


@dataclass(frozen=True, slots=True)
class Backoff:
    """A delay that doubles with each failure. The defaults are client-go's, which people who run operators know."""

    first: float = 0.005
    longest: float = 1000.0

    def delay(self, earlier_failures: int, error: BaseException | None = None) -> float:
        """After a 429, it is at least what the API server has asked for."""
        delay: float = min(self.first * 2 ** min(earlier_failures, 32), self.longest)
        throttled = (error.retry_after or 1.0) if isinstance(error, ApiError) and error.status == 429 else 0.0
        return max(delay, throttled)


# While a claim or a handover fails, nobody serves the object. And whoever grants a missing permission then waits.
URGENT = Backoff(longest=10.0)
