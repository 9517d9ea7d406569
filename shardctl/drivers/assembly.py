"""Make an Operator of a watches.yaml."""

from pathlib import Path

from shardctl import Operator
from shardctl.drivers.ansible.driver import AnsibleDriver
from shardctl.drivers.helm.driver import HelmDriver
from shardctl.drivers.watches import HelmEntry, located, read_watches


def operator_from_file(path: Path, name: str) -> Operator:
    """It needs no cluster, and neither Helm nor Ansible. Those are looked for when the operator is served."""
    operator, folder = Operator(name), path.absolute().parent
    for listed in read_watches(path):
        place, entry = listed.place, listed.entry
        with located(place):
            driver = (
                HelmDriver(entry, folder)
                if isinstance(entry, HelmEntry)
                else AnsibleDriver(entry, folder, listed.secrets)
            )
            driver.declare(operator)
        operator.preflight(located(place)(driver.preflight))
    return operator
