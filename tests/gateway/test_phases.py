import dataclasses
import itertools

import pytest

from shardctl.gateway.phases import Facts, Phase, next_phase

ALL_FACTS = [Facts(*values) for values in itertools.product((False, True), repeat=len(dataclasses.fields(Facts)))]


@pytest.mark.parametrize(
    ("phase", "facts", "expected"),
    [
        ("STARTING", "", "STARTING"),
        ("STARTING", "share_known standby_lists", "ACTING"),
        ("STARTING", "standby_lists", "STANDBY"),
        ("STANDBY", "has_cache", "STANDBY"),
        ("STANDBY", "share_known", "FILLING"),
        ("FILLING", "has_cache", "FILLING"),
        ("FILLING", "listed_again", "ACTING"),
        ("FILLING", "listed_again changed gathered has_cache", "ENDING"),
        ("ACTING", "has_cache", "ACTING"),
        ("ACTING", "changed gathered has_cache", "GATHERING"),
        ("GATHERING", "changed has_cache", "GATHERING"),
        ("GATHERING", "listed_again has_cache", "ACTING"),
        ("GATHERING", "changed gathered has_cache", "ENDING"),
        ("GATHERING", "changed gathered", "STARTING"),
        ("STUCK", "changed has_cache", "STUCK"),
        ("STUCK", "changed gathered has_cache", "ENDING"),
        ("STUCK", "listed_again has_cache", "ACTING"),
        ("STUCK", "has_cache", "STUCK"),
        ("STUCK", "changed", "STARTING"),
        ("ENDING", "has_cache", "ENDING"),
    ],
)
def test_the_next_phase(phase, facts, expected):
    assert next_phase(Phase[phase], Facts(**dict.fromkeys(facts.split(), True))) is Phase[expected]


def test_a_process_with_a_cache_never_gets_a_second_view():
    for phase, facts in itertools.product(set(Phase) - {Phase.STARTING}, ALL_FACTS):
        assert not facts.has_cache or next_phase(phase, facts) is not Phase.STARTING
