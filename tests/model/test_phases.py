import pytest

from shardctl.model.phases import Event, Phase, next_phase

# A row for each event, and a column for each phase that it meets. A dot leaves the phase as it is.
TABLE = """
                 CLAIMING   SERVING   STOPPING  SETTLING  STOPPED    RELEASING  RELEASED   DROPPED  GONE
NOT_CLAIMED      GONE       .         .         .         .          .          .          .        .
SEEN             SERVING    .         .         .         .          .          RELEASING  .        .
SEEN_UNTRUSTED     RELEASING  .         .         .         .          .          .          .        .
UNSEEN           .          DROPPED   DROPPED   DROPPED   GONE       GONE       GONE       .        .
ASSIGNED_ELSEWHERE    .          STOPPING  .         .         .          .          .          .        .
ASSIGNED_HERE         .          .         SERVING   .         SERVING    .          .          .        .
WORK_ENDED       .          .         SETTLING  .         .          .          .          .        .
WRITES_SETTLED   .          .         .         STOPPED   .          .          .          GONE     .
RELEASE_SENT     .          .         .         .         RELEASING  .          .          .        .
RELEASE_REFUSED  .          .         .         .         .          STOPPED    .          .        .
RELEASE_SHOWN    .          .         .         .         .          RELEASED   .          .        .
"""
PHASES, *ROWS = (line.split() for line in TABLE.strip().splitlines())
AFTER = {(phase, event): after for event, *row in ROWS for phase, after in zip(PHASES, row, strict=True)}


def reachable(start, without=()):
    found = {start}
    while more := {next_phase(phase, event) for phase in found for event in set(Event) - set(without)} - found:
        found |= more
    return found


@pytest.mark.parametrize("event", Event, ids=lambda event: event.name)
@pytest.mark.parametrize("phase", Phase, ids=lambda phase: phase.name)
def test_every_event_in_every_phase(phase, event):
    after = AFTER[phase.name, event.name]
    assert next_phase(phase, event) is (phase if after == "." else Phase[after])


def test_every_phase_is_reached_and_can_end():
    assert reachable(Phase.CLAIMING) == set(Phase)
    assert all(Phase.GONE in reachable(phase) for phase in Phase)


@pytest.mark.parametrize("needed", [Event.WORK_ENDED, Event.WRITES_SETTLED])
def test_an_object_that_was_served_is_neither_released_nor_forgotten_before_its_writes_have_settled(needed):
    assert Phase.RELEASING not in reachable(Phase.SERVING, without=[needed])
    assert Phase.GONE not in reachable(Phase.SERVING, without=[Event.WRITES_SETTLED])


def test_only_a_refusal_leads_from_a_release_back_to_writing():
    assert not any(phase.may_write for phase in reachable(Phase.RELEASING, without=[Event.RELEASE_REFUSED]))
    assert [phase for phase in Phase if phase.may_write] == [Phase.SERVING, Phase.STOPPING]
