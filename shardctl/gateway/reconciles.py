"""Tell from the operator's own metrics when the reconciles that were running at some moment have ended."""

import asyncio
import time

import aiohttp
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

from shardctl.model.errors import BadInput
from shardctl.telemetry.logs import log

_METRIC = "workqueue_longest_running_processor_seconds"
_METRIC_LAG = 0.5  # client-go brings it up to date this often
_FRESH_SECONDS = 0.2
_LOOPBACK = ("127.0.0.1", "::1", "localhost")


def metrics_url(text: str) -> URL:
    try:
        url = URL(text.strip())
        if url.scheme in ("http", "https") and url.host:
            return url
    except ValueError:
        pass
    raise BadInput(f"--drain-metrics {text!r:.100} is not a URL. Write it like http://127.0.0.1:8080/metrics.")


class Reconciles:
    def __init__(self, url: URL) -> None:
        self._url = url
        self._reading = asyncio.Lock()
        self._read_at = 0.0
        self._ended_before = 0.0  # every reconcile that began before this has ended
        self._trouble = ""

    async def ended(self, moment: float) -> bool:
        """Whether every reconcile that began before this monotonic time is known to have ended."""
        async with self._reading:
            if moment >= self._ended_before and time.monotonic() > self._read_at + _FRESH_SECONDS:
                await self._read()
        return moment < self._ended_before

    async def _read(self) -> None:
        asked, trouble = time.monotonic(), ""
        try:
            self._ended_before = asked - _METRIC_LAG - await self._longest()
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            trouble = str(error) or type(error).__name__
        if trouble and trouble != self._trouble:
            log.warning("cannot read --drain-metrics, so moves wait out --drain-timeout", error=trouble)
        self._read_at, self._trouble = time.monotonic(), trouble

    async def _longest(self) -> float:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=2), raise_for_status=True) as session,
            # Operators make themselves a certificate that nothing vouches for.
            session.get(self._url, ssl=self._url.host not in _LOOPBACK, allow_redirects=False) as response,
        ):
            text = await response.text(errors="replace")
        lines = "".join(f"{line}\n" for line in text.splitlines() if line.startswith(_METRIC))
        values = [sample.value for family in text_string_to_metric_families(lines) for sample in family.samples]
        if not values:
            raise ValueError(f"it has no {_METRIC}")
        return max(values)
