"""Build an Operator from a watches.yaml."""

from pathlib import Path

from shardctl import Operator
from shardctl.drivers.ansible.driver import AnsibleDriver
from shardctl.drivers.helm.driver import HelmDriver
from shardctl.drivers.watches import HelmEntry, located, read_watches
from shardctl.model.errors import BadInput


def operator_from_file(path: Path, name: str, *, inject_owner_ref: bool = True) -> Operator:
    """Needs no cluster, Helm or Ansible. The preflight checks for the two programs when the operator starts."""
    operator, folder = Operator(name), path.absolute().parent
    for listed in read_watches(path):
        place, entry = listed.place, listed.entry
        with located(place):
            driver: HelmDriver | AnsibleDriver
            if not isinstance(entry, HelmEntry):
                driver = AnsibleDriver(entry, folder, listed.secrets, adopt=inject_owner_ref)
            elif inject_owner_ref:
                driver = HelmDriver(entry, folder)
            else:
                raise BadInput(
                    "--inject-owner-ref=false is for roles and playbooks, and this is a chart. "
                    "Serve the charts from a file of their own, without that flag."
                )
            driver.declare(operator)
        operator.preflight(located(place)(driver.preflight))
    return operator
