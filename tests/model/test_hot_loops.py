import pytest

from shardctl.model.hot_loops import Loop


@pytest.mark.parametrize(
    ("gaps", "hot", "reported"),
    [
        ([0.02] * 19, False, False),
        ([0.02] * 20, True, False),
        ([0.02] * 20 + [1.1] * 4, True, False),
        ([0.02] * 20 + [1.1] * 5, True, True),
        ([0.02] * 20 + [1.1] * 5 + [3.1], False, False),
        ([1.1] * 100, False, False),
        (([0.02] * 15 + [1.1]) * 10, False, False),
    ],
)
def test_a_loop_is_hot_after_many_quick_rounds_and_is_reported_once_it_has_lasted(gaps, hot, reported):
    loop, now = Loop(), 100.0
    for gap in gaps:
        loop.add_round(now := now + gap, "a child")
    assert (loop.is_hot(now), loop.has_lasted(now)) == (hot, reported)
    assert not loop.is_hot(now + 3)
