"""Get credentials from a kubeconfig's exec plugin or auth-provider."""

import asyncio
import base64
import copy
import os
from asyncio.subprocess import DEVNULL, PIPE
from datetime import datetime
from pathlib import Path

import msgspec

from shardctl.kube.kubeconfig import BadCredentials, ClusterEntry, Found, PluginEntry
from shardctl.model.objects import Json

_EXTENSION = "client.authentication.k8s.io/exec"


class Issued(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""  # PEM, as is the key
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct):
    status: Issued


async def run_plugin(plugin: PluginEntry, cluster: ClusterEntry) -> Issued:
    """Run an exec plugin. It shares our standard error, where it may ask the user to log in."""
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise BadCredentials(f"the exec plugin {plugin.command} needs a terminal, and standard input is not one")
    spec = {"interactive": interactive} | ({"cluster": _described(cluster)} if plugin.provide_cluster_info else {})
    request = msgspec.json.encode({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec})
    env = os.environ | {each.name: each.value for each in plugin.env} | {"KUBERNETES_EXEC_INFO": request.decode()}
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command, *plugin.args, env=env, stdin=None if interactive else DEVNULL, stdout=PIPE
        )
    except OSError as error:
        hint = " ".join(plugin.install_hint.split())
        raise BadCredentials(f"cannot run the exec plugin {plugin.command}: {error.strerror}. {hint}") from None
    try:
        output, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise BadCredentials(f"the exec plugin {plugin.command} ended with status {process.returncode}")
    try:
        issued = msgspec.json.decode(output, type=_ExecCredential).status
    except msgspec.DecodeError as error:
        raise BadCredentials(f"the exec plugin {plugin.command} printed no ExecCredential: {error}") from None
    if not issued.token and not (issued.client_certificate_data and issued.client_key_data):
        raise BadCredentials(f"the exec plugin {plugin.command} gave neither a token nor a certificate with its key")
    return issued


def _described(cluster: ClusterEntry) -> Json:
    authority = cluster.certificate_authority_data
    if not authority and cluster.certificate_authority:
        authority = base64.b64encode(Path(cluster.certificate_authority).read_bytes()).decode()
    described = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": authority,
        "proxy-url": cluster.proxy_url,
        "config": next((each.get("extension") for each in cluster.extensions if each.get("name") == _EXTENSION), None),
    }
    return {name: value for name, value in described.items() if value}


async def ask_provider(user: Found) -> str:
    """The Authorization header, if `kubernetes` knows the provider. A token that it refreshes is saved in the file."""
    # Imported here, because it takes longer than all our other imports together.
    import aiohttp
    from kubernetes.aio import client, config

    provider = user.entry["auth-provider"]
    before, configuration = copy.deepcopy(provider), client.Configuration()
    one = {
        "contexts": [{"name": "one", "context": {"cluster": "one", "user": "one"}}],
        "clusters": [{"name": "one", "cluster": {}}],
        "users": [{"name": "one", "user": {"auth-provider": provider}}],
    }
    try:
        await config.load_kube_config_from_dict(one, "one", configuration)
    except (config.ConfigException, aiohttp.ClientError, KeyError, TypeError) as error:
        cause = str(error).partition("/{")[0]  # the rest of the message prints the whole entry, including its token
        raise BadCredentials(f"the auth-provider gave no token: {cause}") from None
    if provider != before:
        user.save()
    return str(configuration.api_key.get("BearerToken", ""))
