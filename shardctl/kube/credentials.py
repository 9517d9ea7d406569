"""Find a cluster and its credentials as kubectl does. The only module that imports `kubernetes`."""

import os
import re
import ssl
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote
from urllib.request import getproxies, proxy_bypass

import yaml
from kubernetes.aio.client import Configuration
from kubernetes.aio.client.rest import RESTClientObject
from kubernetes.aio.config import ConfigException, incluster_config, kube_config
from kubernetes.aio.config.exec_provider import ExecProvider
from yarl import URL

from shardctl.model.documents import MAX_BYTES, MAX_DEPTH, check_limits
from shardctl.model.errors import ShardctlError

# Token files and client certificates are rotated on disk. client-go reads them again this often.
_REREAD_SECONDS = 60


@dataclass(frozen=True)
class Access:
    """All that it takes to send a request, good until `expires` on the wall clock."""

    server: str
    context: str | None  # None in a pod
    namespace: str
    headers: list[tuple[str, str]]
    tls: ssl.SSLContext
    tls_identity: object  # equal for two TLS contexts that can share connections
    server_name: str | None
    proxy: str | None
    expires: float

    def __repr__(self) -> str:
        return f"<Access to {self.server}>"


@dataclass(frozen=True)
class Source:
    """Where credentials come from: --kubeconfig, KUBECONFIG, ~/.kube/config, or else the pod's ServiceAccount."""

    kubeconfig: str | None = None
    context: str | None = None

    async def load(self) -> Access:
        wanted = self.kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
        paths = [path for path in map(os.path.expanduser, wanted.split(os.pathsep)) if _has_content(path)]
        try:
            if paths:
                return await _from_kubeconfig(paths, self.context)
            if not self.kubeconfig and not self.context and os.environ.get(incluster_config.SERVICE_HOST_ENV_NAME):
                return _from_service_account()
        except yaml.YAMLError as error:
            # The parser's own message quotes the line, which may hold a token.
            line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
            raise ShardctlError(f"The kubeconfig {wanted} is not valid YAML near line {line}. Mend it.") from None
        except (ConfigException, OSError, ValueError, TypeError, KeyError, AttributeError) as error:
            # The library names an entry by printing it whole, with its token or key.
            cause = re.sub(r"/\{.*", "", str(error), flags=re.DOTALL).rstrip(".")
            raise ShardctlError(
                f"Cannot use the credentials in {wanted if paths else 'the ServiceAccount'}: {cause}. "
                "Check them with `kubectl config get-contexts`, or choose others with --kubeconfig and --context."
            ) from None
        raise ShardctlError(f"There is no kubeconfig at {wanted}. Give --kubeconfig, or set KUBECONFIG.")


def _has_content(path: str) -> bool:
    return os.path.exists(path) and (not os.path.isfile(path) or os.path.getsize(path) > 0)


class _Files(kube_config.KubeConfigMerger):  # type: ignore[misc]
    """The library's merger trips over a file that is no map, such as one with only comments."""

    def load_config(self, path: str) -> None:
        if os.path.isfile(path):  # a pipe can be read only once
            with open(path, "rb") as file:
                check_limits(file.read(MAX_BYTES + 1), path)
        try:
            super().load_config(path)
        except RecursionError:
            raise ConfigException(f"{path} nests more than {MAX_DEPTH} levels deep") from None
        except (TypeError, AttributeError):
            if yaml.safe_load(Path(path).read_bytes()) is not None:
                raise ConfigException(f"{path} is not a kubeconfig") from None
            self.config_files[path] = {}


class _Loader(kube_config.KubeConfigLoader):  # type: ignore[misc]
    """The library's loader only logs a failed exec plugin, and forgets when its token expires."""

    expires: float | None = None

    async def load_from_exec_plugin(self) -> bool:
        plugin = ExecProvider(self._user["exec"])
        if os.sep in plugin.args[0]:
            plugin.args[0] = os.path.join(self._get_base_path(self._user.path), plugin.args[0])
        status = await plugin.run()
        if not status.get("token") and not status.get("clientCertificateData"):
            raise ConfigException(f"the exec plugin {plugin.args[0]} gave neither a token nor a certificate")
        if status.get("token"):
            self.token = f"Bearer {status['token']}"
        if status.get("clientCertificateData"):
            self.cert_file, self.key_file = (
                kube_config.FileOrData(status, None, data_key_name=name, base64_file_content=False).as_file()
                for name in ("clientCertificateData", "clientKeyData")
            )
        expiry = status.get("expirationTimestamp")
        self.expires = datetime.fromisoformat(expiry).timestamp() if expiry else float("inf")
        return True

    def impersonation(self) -> list[tuple[str, str]]:
        user = self._user.value if self._user else {}
        headers = [(f"Impersonate-{name}", user.get(key)) for name, key in (("User", "as"), ("Uid", "as-uid"))]
        headers += [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
        for key, values in (user.get("as-user-extra") or {}).items():
            headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
        return [(name, value) for name, value in headers if value]


async def _from_kubeconfig(paths: list[str], context: str | None) -> Access:
    files = _Files(os.pathsep.join(paths))
    # The library takes the last file's current-context. kubectl takes the first.
    current = next(filter(None, (files.config_files[path].get("current-context") for path in paths)), None)
    if not context and not current:
        raise ConfigException("no current-context is set")
    loader = _Loader(
        files.config, context or current, config_base_path=None, config_persister=lambda _: files.save_changes()
    )
    if loader._user is None:
        loader._user = kube_config.ConfigNode("user", {})
    if not str(loader._cluster.safe_get("server")).startswith(("https://", "http://")):
        raise ConfigException(f"the context {context or current} has no server that starts with https://")
    configuration = Configuration()
    await loader.load_and_set(configuration)
    namespace = loader.current_context["context"].get("namespace") or "default"
    return _access(configuration, context or current, namespace, loader.impersonation(), loader.expires)


def _from_service_account() -> Access:
    configuration = Configuration()
    incluster_config.load_incluster_config(configuration, try_refresh_token=False)
    namespace = Path(incluster_config.SERVICE_TOKEN_FILENAME).with_name("namespace").read_text().strip()
    return _access(configuration, None, namespace, [], None)


def _access(
    configuration: Any, context: str | None, namespace: str, headers: list[tuple[str, str]], expires: float | None
) -> Access:
    if token := configuration.api_key.get("BearerToken"):
        headers = [*headers, ("Authorization", token.strip())]
    if not all(str(value).isprintable() for _, value in headers):
        raise ConfigException("the token, or a name to impersonate, has a line break in it")
    # Python 3.13 would refuse the CA certificates of older clusters, which kubectl accepts.
    configuration.disable_strict_ssl_verification = True
    url = URL(configuration.host)
    files = (configuration.ssl_ca_cert, configuration.cert_file)
    return Access(
        server=configuration.host,
        context=context,
        namespace=namespace,
        headers=headers,
        tls=RESTClientObject(configuration).ssl_context,
        tls_identity=[hash(Path(file).read_bytes()) for file in files if file],
        server_name=configuration.tls_server_name,
        proxy=configuration.proxy or _proxy_from_environment(url),
        expires=time.time() + _REREAD_SECONDS if expires is None else expires,
    )


def _proxy_from_environment(url: URL) -> str | None:
    local = url.host in ("localhost", "127.0.0.1", "::1")
    return None if local or proxy_bypass(url.host or "") else getproxies().get(url.scheme)
