"""Find the operator's leader-election Lease."""

import re
from dataclasses import dataclass

from shardctl.commands.importing.permissions import LEASES, allows, covers
from shardctl.commands.importing.settings import Setting
from shardctl.commands.importing.vendor import Rule

LEASE_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
_NAMES_LEASE = re.compile(r".*(leaderelect(ion)?(id|name|resourcename|leasename|lockname)|leasename)")
_SWITCH = re.compile(r".*leaderelect(ion)?(enabled?)?")


@dataclass(frozen=True)
class Election:
    elects: bool
    leases: list[str]  # empty if the operator elects no leader, or if nothing names the Lease
    reason: str


def find_election(rules: list[Rule], settings: list[Setting]) -> Election:
    switch = next((each for each in settings if _SWITCH.fullmatch(each.key)), None)
    if switch and switch.value.lower() == ("true" if "disable" in switch.key else "false"):
        return Election(False, [], f"{switch.name} turns the operator's leader election off.")
    for setting in settings:
        if _NAMES_LEASE.fullmatch(setting.key) and LEASE_NAME.fullmatch(setting.value):
            return Election(True, [setting.value], f"{setting.name} names this Lease.")
    if not allows(rules, *LEASES):
        return Election(
            False, [], "The vendor's role allows no update of a Lease, so the operator elects no leader with one."
        )
    named = (name for rule in rules if covers(rule, *LEASES) for name in rule.resource_names)
    if leases := [name for name in dict.fromkeys(named) if LEASE_NAME.fullmatch(name)]:
        return Election(True, leases, "The vendor's role names this Lease.")
    return Election(
        True, [], "The vendor's role allows Leases, but names none. Put the name of the leader's Lease here."
    )
