"""Safeguards in the Helm and Ansible drivers."""

from scenarios.safeguards import Safeguard

SAFEGUARDS = [
    Safeguard(
        "data loss: the cleanup after a failed Helm install deletes an object of another release or controller",
        "shardctl/drivers/helm/leftovers.py",
        " or is_taken(live, made, parent_uid)",
        "",
        "tests/drivers/test_helm_leftovers.py fixes_a_first_install",
    ),
    Safeguard(
        "two owners: a Helm or Ansible run outlives its instance",
        "shardctl/supervisor/watchdog.py",
        "kill_program(os.getpid(), sys.argv[1])",
        "pass",
        "tests/test_supervisor.py nothing_outlives",
    ),
    Safeguard(
        "data loss: an uninstall deletes an object that another release or controller has taken",
        "shardctl/drivers/helm/uninstall.py",
        "if live and is_taken(",
        "if False and is_taken(",
        "scenarios/test_garbage_collection.py an_uninstall_spares",
    ),
    Safeguard(
        "data loss: an orphaned release is uninstalled",
        "shardctl/drivers/helm/driver.py",
        'in ("Orphan", "Unknown")',
        "in ()",
        "scenarios/test_garbage_collection.py helm_release",
    ),
]
