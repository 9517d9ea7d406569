"""How long to wait before a retry."""

from dataclasses import dataclass

from shardctl.model.errors import ApiError


@dataclass(frozen=True, slots=True)
class Backoff:
    """A delay in seconds that doubles with each failure. The defaults are those of client-go's work queue."""

    first: float = 0.005
    longest: float = 1000.0

    def delay(self, earlier_failures: int, error: BaseException | None = None) -> float:
        """If `error` is a 429, the delay is at least the API server's Retry-After."""
        delay: float = min(self.first * 2 ** min(earlier_failures, 32), self.longest)
        throttled = (error.retry_after or 1.0) if isinstance(error, ApiError) and error.status == 429 else 0.0
        return max(delay, throttled)


# For failures that must clear soon after their cause is fixed: a claim or a release, during which nobody serves the
# object, and a 403, where someone grants the permission and waits to see it work.
URGENT = Backoff(longest=10.0)
