"""Recognise work that keeps triggering itself, as when another controller undoes each write at once."""

from dataclasses import dataclass

_ROUNDS = 20  # this many writes in quick succession make a loop hot
_QUICK_SECONDS = 1.0
_COOLING_SECONDS = 3.0  # a hot loop is slowed to one round a second, so it takes a longer pause to end it
_BURST_SECONDS = 5.0  # a loop that ends sooner, as a rollout's changes of status do, is not reported
HOT_PERIOD_SECONDS = 1.0


@dataclass(slots=True)
class Loop:
    """The rounds of one object's work that have followed each other quickly. Times are monotonic."""

    rounds: int = 0
    last: float = 0.0
    hot_since: float = 0.0
    trigger: str = ""  # what caused the last round

    def add_round(self, now: float, trigger: str) -> None:
        self.rounds = self.rounds + 1 if self.is_running(now) else 1
        self.last, self.trigger = now, trigger
        if self.rounds == _ROUNDS:
            self.hot_since = now

    def is_running(self, now: float) -> bool:
        return now < self.last + (_COOLING_SECONDS if self.rounds >= _ROUNDS else _QUICK_SECONDS)

    def is_hot(self, now: float) -> bool:
        return self.rounds >= _ROUNDS and self.is_running(now)

    def has_lasted(self, now: float) -> bool:
        return self.is_hot(now) and self.last >= self.hot_since + _BURST_SECONDS
