"""Configure Ansible as the Operator SDK's image does, and keep its temporary files in the run's folder."""

import json
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from functools import cache
from pathlib import Path

from shardctl.drivers.ansible.content import collections_beside, roles_path
from shardctl.drivers.watches import KindName
from shardctl.model.errors import BadInput
from shardctl.model.objects import Json

VERBOSITY = "ansible.sdk.operatorframework.io/verbosity"
_DEFAULT_VERBOSITY = 2  # as in the Operator SDK, so a `debug` task with `verbosity: 2` runs
_MAX_VERBOSITY = 7


def program_path() -> str:
    """PATH with this Python's scripts first, so that Ansible is found in a virtual environment that is not active."""
    return os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])


def given_inventories() -> list[Path]:
    paths = [Path(each.strip()) for each in os.environ.get("ANSIBLE_INVENTORY", "").split(",") if each.strip()]
    for path in paths:
        if not os.path.exists(path.expanduser()):
            raise BadInput(f"ANSIBLE_INVENTORY names {path}, which does not exist. Give a file or a folder.")
    return [path.expanduser().absolute() for path in paths]


def default_inventory() -> Json:
    """Local tasks run on this Python, which has the `kubernetes` package, unless a given inventory names another."""
    if given_inventories():
        python = "{{ ansible_playbook_python if ansible_connection | default('') == 'local' else 'auto' }}"
        return {"all": {"vars": {"ansible_python_interpreter": python}}}
    local = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}
    return {"all": {"hosts": {"localhost": local}}}


def parse_verbosity(text: str | None) -> int | None:
    """The verbosity, clamped to Ansible's range. None if `text` is not an integer."""
    number = re.fullmatch(r"[-+]?[0-9]{1,9}", (text or "").strip())
    return min(max(int(number[0]), 0), _MAX_VERBOSITY) if number else None


def verbosity_of(kind: KindName) -> int | None:
    """The verbosity that the environment sets for this kind, or else for all."""
    names = (f"ANSIBLE_VERBOSITY_{kind.kind}_{kind.group}".upper().replace(".", "_"), "ANSIBLE_VERBOSITY")
    return next((level for name in names if (level := parse_verbosity(os.environ.get(name))) is not None), None)


@cache
def jinja_extensions(project: Path) -> tuple[str, ...]:
    """The Jinja extensions that the user has configured, which ANSIBLE_JINJA2_EXTENSIONS would otherwise replace.

    This blocks, so the preflight makes the first call and later calls use the cache.
    """
    with tempfile.TemporaryDirectory() as scratch:
        env = os.environ | {"PATH": program_path(), "ANSIBLE_LOCAL_TEMP": scratch, "ANSIBLE_VERBOSITY": "0"}
        command = ["ansible-config", "dump", "--only-changed", "--format=json"]
        done = subprocess.run(command, cwd=project, env=env, input="", capture_output=True, text=True)
    if done.returncode:
        raise BadInput(f"Ansible cannot start: {' '.join(done.stderr.split()):.500} Fix its settings or ansible.cfg.")
    settings = {each.get("name"): each.get("value") for each in json.loads(done.stdout)}
    own = settings.get("DEFAULT_JINJA2_EXTENSIONS") or []
    return (own,) if isinstance(own, str) else tuple(own)


def run_environment(project: Path, scratch: Path, verbosity: int | None) -> dict[str, str]:
    extensions = [*jinja_extensions(project), "shardctl_empty.EmptyText"]
    # Ansible also finds collections on PYTHONPATH, so ANSIBLE_COLLECTIONS_PATH stays as the user set it.
    python_path = [os.environ.get("PYTHONPATH"), collections_beside(project), Path(__file__).with_name("jinja")]
    return {
        "PATH": program_path(),
        "PYTHONPATH": os.pathsep.join(str(each) for each in python_path if each),
        "ANSIBLE_INVENTORY": ",".join(map(str, [scratch / "hosts.yaml", *given_inventories()])),
        "ANSIBLE_ROLES_PATH": ":".join(map(str, roles_path(project))),
        "ANSIBLE_LOCAL_TEMP": str(scratch),
        "ANSIBLE_REMOTE_TEMP": str(scratch),
        "ANSIBLE_JINJA2_EXTENSIONS": ",".join(extensions),
        "ANSIBLE_NOCOLOR": "1",
        "ANSIBLE_VERBOSITY": str(_DEFAULT_VERBOSITY if verbosity is None else verbosity),
        # Roles that were written for ansible-core 2.18 use text and lists as conditions, as in `when: secret_name`.
        "ANSIBLE_ALLOW_BROKEN_CONDITIONALS": os.environ.get("ANSIBLE_ALLOW_BROKEN_CONDITIONALS", "true"),
    }
