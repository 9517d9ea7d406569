"""Find the playbook or the role that an entry names."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from shardctl.model.errors import BadInput


@dataclass(frozen=True)
class Playbook:
    path: Path


@dataclass(frozen=True)
class Role:
    name: str  # a path, or namespace.collection.role


def find_content(role: str | None, playbook: str | None, folder: Path) -> Playbook | Role | None:
    if role and playbook:
        raise BadInput("it has both role and playbook. Keep one.")
    if playbook:
        if not os.path.isfile(folder / playbook):
            raise BadInput(f"playbook: there is no file {folder / playbook}. Give its path, relative to this file.")
        return Playbook(folder / playbook)
    return _find_role(role, folder) if role else None


def roles_path(folder: Path) -> list[Path]:
    configured = _folders("ANSIBLE_ROLES_PATH", f"{_home()}/roles:/usr/share/ansible/roles:/etc/ansible/roles")
    return [folder / "roles", *configured, *(each / "roles" for each in configured), folder / ".ansible/roles"]


def collections_beside(folder: Path) -> Path:
    """Where the Operator SDK's Dockerfile installs collections. Ansible misses them if the pod's $HOME is elsewhere."""
    return folder / ".ansible/collections"


def _find_role(role: str, folder: Path) -> Role:
    if role.count(".") == 2 and "/" not in role:
        namespace, collection, name = role.split(".")
        configured = _folders("ANSIBLE_COLLECTIONS_PATH", f"{_home()}/collections:/usr/share/ansible/collections")
        for root in (*configured, collections_beside(folder), *map(Path, sys.path)):
            if os.path.isdir(root / "ansible_collections" / namespace / collection / "roles" / name):
                return Role(role)
    for root in (*roles_path(folder), folder):
        if os.path.isdir(root / role):
            return Role(str(root / role))
    raise BadInput(
        f"role: there is no role {role} in {folder / 'roles'}, ANSIBLE_ROLES_PATH or an installed collection. "
        "Put it there, or give its path, relative to this file."
    )


def _folders(variable: str, default: str) -> list[Path]:
    return [Path(each).expanduser().absolute() for each in (os.environ.get(variable) or default).split(":") if each]


def _home() -> str:
    return os.environ.get("ANSIBLE_HOME") or "~/.ansible"
