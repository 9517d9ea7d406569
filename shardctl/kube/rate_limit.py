"""The limit that --qps and --burst put on a team's requests."""

import asyncio
import time

from shardctl.telemetry import metrics


class RateLimit:
    """A token bucket that starts full. Requests get their tokens in the order in which they ask."""

    def __init__(self, qps: float, burst: int) -> None:
        self._qps = qps
        self._burst = burst
        self._tokens = float(burst)
        self._counted_at = time.monotonic()
        self._first_in_line = asyncio.Lock()

    async def take(self) -> None:
        """Wait for a token. None is reserved ahead of time, so a caller that is cancelled delays nobody."""
        asked_at = time.monotonic()
        async with self._first_in_line:
            while (missing := 1 - self._refill()) > 0:
                await asyncio.sleep(max(missing / self._qps, 0.001))  # uvloop rounds a shorter sleep down to none
            self._tokens -= 1
        metrics.rate_limit_seconds.observe(time.monotonic() - asked_at)

    def _refill(self) -> float:
        now = time.monotonic()
        self._tokens = min(self._tokens + (now - self._counted_at) * self._qps, self._burst)
        self._counted_at = now
        return self._tokens
