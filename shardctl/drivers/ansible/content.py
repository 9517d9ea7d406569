"""Find the playbook or the role that an entry names."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from shardctl.model.errors import BadInput

_ROLES = "~/.ansible/roles:/usr/share/ansible/roles:/etc/ansible/roles"
_COLLECTIONS = "~/.ansible/collections:/usr/share/ansible/collections"


@dataclass(frozen=True)
class Playbook:
    path: Path


@dataclass(frozen=True)
class Role:
    name: str  # a path, or a name in a collection


def find_content(role: str | None, playbook: str | None, folder: Path) -> Playbook | Role | None:
    if role and playbook:
        raise BadInput("it has both role and playbook. Keep one.")
    if playbook:
        if not os.path.isfile(folder / playbook):
            raise BadInput(f"playbook: there is no file {folder / playbook}. Give its path, relative to this file.")
        return Playbook(folder / playbook)
    return _find_role(role, folder) if role else None


def roles_path(folder: Path) -> list[Path]:
    return [folder / "roles", *_folders("ANSIBLE_ROLES_PATH", _ROLES)]


def _find_role(role: str, folder: Path) -> Role:
    if role.count(".") == 2 and "/" not in role:
        namespace, collection, name = role.split(".")
        for root in (*_folders("ANSIBLE_COLLECTIONS_PATH", _COLLECTIONS), *map(Path, sys.path)):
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
