"""Read kubeconfig files, and choose a context in them, as kubectl does."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from shardctl.model.documents import MAX_BYTES, check_limits, decode_file
from shardctl.model.go_yaml import from_yaml, to_yaml
from shardctl.model.objects import Json

T = TypeVar("T")


class BadCredentials(Exception):
    """Credentials that cannot be used. The text is the cause alone, and quotes no secret."""


class _Entry(msgspec.Struct, rename="kebab"):
    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class ClusterEntry(_Entry):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: list[Json] = []


class Variable(_Entry):
    name: str
    value: str = ""


class PluginEntry(_Entry, rename="camel"):
    command: str
    api_version: str
    args: list[str] = []
    env: list[Variable] = []
    install_hint: str = ""
    interactive_mode: str = "IfAvailable"
    provide_cluster_info: bool = False


class UserEntry(_Entry):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    plugin: PluginEntry | None = msgspec.field(default=None, name="exec")
    auth_provider: Json | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}

    @property
    def has_own_credentials(self) -> bool:
        """Whether the entry has credentials that kubectl prefers to its exec plugin."""
        certificate = self.client_certificate or self.client_certificate_data
        key = self.client_key or self.client_key_data
        return bool(self.token_file or self.token or self.username or (certificate and key))


class _ContextEntry(_Entry):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


@dataclass(frozen=True, repr=False)
class Found:
    """A kubeconfig entry, with the document and the file that it came from."""

    path: Path
    document: Json
    entry: Json

    def read_as(self, shape: type[T]) -> T:
        try:
            return msgspec.convert(_without_nulls(self.entry), shape)
        except msgspec.ValidationError as error:
            raise BadCredentials(f"an entry of {self.path} is wrong: {error}") from None

    def resolve(self, path: str) -> str:
        return path and str(self.path.absolute().parent / path)

    def save(self) -> None:
        self.path.write_text(to_yaml(self.document))


@dataclass(frozen=True)
class Choice:
    """The context that is chosen, with its cluster and user. Their paths are absolute."""

    context: str | None
    namespace: str
    cluster: ClusterEntry
    user: UserEntry
    stored_user: Found | None = None


def choose(paths: list[str], context: str | None) -> Choice:
    """Choose a context. If several files set the same thing, the first file wins."""
    files = {Path(path): _read(path) for path in paths}
    context = context or next((each["current-context"] for each in files.values() if each.get("current-context")), None)
    if not context:
        raise BadCredentials("no current-context is set")
    names = _require(files, "context", context).read_as(_ContextEntry)
    stored_cluster, stored_user = (
        _require(files, "cluster", names.cluster),
        next(_find(files, "user", names.user), None),
    )
    cluster, user = stored_cluster.read_as(ClusterEntry), stored_user.read_as(UserEntry) if stored_user else UserEntry()
    if not cluster.server.startswith(("https://", "http://")):
        raise BadCredentials(f"the context {context} has no server that starts with https://")
    cluster.certificate_authority = stored_cluster.resolve(cluster.certificate_authority)
    if stored_user:
        files_of_user = user.token_file, user.client_certificate, user.client_key
        user.token_file, user.client_certificate, user.client_key = map(stored_user.resolve, files_of_user)
        if user.plugin and os.sep in user.plugin.command:
            user.plugin.command = stored_user.resolve(user.plugin.command)
    return Choice(context, names.namespace or "default", cluster, user, stored_user)


def _read(path: str) -> Json:
    with open(path, "rb") as file:
        data = file.read(MAX_BYTES + 1)
    check_limits(data, path)
    try:
        document: object = next(filter(None, from_yaml(decode_file(data, path))), {})
    except yaml.YAMLError as error:  # its own message quotes the line, which may hold a token
        line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
        raise BadCredentials(f"{path} is not valid YAML near line {line}") from None
    if not isinstance(document, dict):
        raise BadCredentials(f"{path} is not a kubeconfig")
    return document


def _find(files: dict[Path, Json], what: str, name: str) -> Iterator[Found]:
    for path, document in files.items():
        entries = document.get(f"{what}s") or []
        if not isinstance(entries, list) or not all(isinstance(each, dict) for each in entries):
            raise BadCredentials(f"the {what}s in {path} are not a list of entries")
        for each in entries:
            if str(each.get("name")) == name:
                if what not in each:
                    raise BadCredentials(f"the {what} {name} in {path} lacks the key `{what}`")
                yield Found(path, document, each[what] or {})


def _require(files: dict[Path, Json], what: str, name: str) -> Found:
    if (found := next(_find(files, what, str(name)), None)) is None:
        raise BadCredentials(f"there is no {what} with the name {name}")
    return found


def _without_nulls(value: Any) -> Any:
    """kubectl writes a null for an empty list."""
    if not isinstance(value, dict):
        return value
    return {key: _without_nulls(each) for key, each in value.items() if each is not None}
