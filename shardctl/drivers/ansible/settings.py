"""How Ansible is set up for a run: as in the Operator SDK's image, and writing only in the run's folder."""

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
_DEFAULT_VERBOSITY = 2  # a `debug` task with `verbosity: 2` runs
_MAX_VERBOSITY = 7


def program_path() -> str:
    """A virtual environment's programs are found even if it was not activated."""
    return os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])


def given_inventories() -> list[Path]:
    paths = [Path(each.strip()) for each in os.environ.get("ANSIBLE_INVENTORY", "").split(",") if each.strip()]
    for path in paths:
        if not os.path.exists(path.expanduser()):
            raise BadInput(f"ANSIBLE_INVENTORY names {path}, which does not exist. Give a file or a folder.")
    return [path.expanduser().absolute() for path in paths]


def own_inventory() -> Json:
    """Local tasks run on this Python, which has the `kubernetes` package, unless a given inventory names another."""
    if given_inventories():
        python = "{{ ansible_playbook_python if ansible_connection | default('') == 'local' else 'auto' }}"
        return {"all": {"vars": {"ansible_python_interpreter": python}}}
    local = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}
    return {"all": {"hosts": {"localhost": local}}}


def parse_verbosity(text: str | None) -> int | None:
    """None unless it is a whole number."""
    number = re.fullmatch(r"[-+]?[0-9]{1,9}", (text or "").strip())
    return min(max(int(number[0]), 0), _MAX_VERBOSITY) if number else None


def verbosity_of(kind: KindName) -> int | None:
    """The verbosity that the environment sets for this kind, or else for all."""
    names = (f"ANSIBLE_VERBOSITY_{kind.kind}_{kind.group}".upper().replace(".", "_"), "ANSIBLE_VERBOSITY")
    return next((level for name in names if (level := parse_verbosity(os.environ.get(name))) is not None), None)


@cache
def jinja_extensions(project: Path) -> tuple[str, ...]:
    """The project's Jinja extensions, which setting ours would hide. The call blocks, so a preflight caches it."""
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
    # Ansible looks for collections on Python's path too, which leaves its own setting to the user.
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
        # Roles that were written for ansible-core 2.18 test text and lists for truth, as in `when: secret_name`.
        "ANSIBLE_ALLOW_BROKEN_CONDITIONALS": os.environ.get("ANSIBLE_ALLOW_BROKEN_CONDITIONALS", "true"),
    }
