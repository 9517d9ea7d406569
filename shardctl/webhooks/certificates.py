"""The webhook's TLS certificate: its own, which replicas share in a Secret, or one that is mounted.

Its own is self-signed, and so is its own CA. A new certificate is served only after the API server has been told to
trust it, and the old one stays trusted until it expires. So no replica is refused, whichever of them it serves.
"""

import base64
import ipaddress
import ssl
import tempfile
from collections.abc import Iterable
from dataclasses import astuple, dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from shardctl.kube.client import Client
from shardctl.model.errors import ApiError, BadInput, ShardctlError
from shardctl.model.names import MANAGED_BY
from shardctl.webhooks.names import SECRET

LIFETIME = timedelta(days=365)
_RENEW_BEFORE = LIFETIME / 3
_CLOCK_SKEW = timedelta(hours=1)
_KEYS = ("tls.crt", "tls.key", "ca.crt", "next.crt", "next.key")  # of the Secret, in the order of the fields below
_PEM = serialization.Encoding.PEM


@dataclass(frozen=True, repr=False)
class Credentials:
    """Each field is PEM, or empty."""

    certificate: bytes = b""
    key: bytes = b""
    trusted: bytes = b""  # the caBundle
    next_certificate: bytes = b""
    next_key: bytes = b""

    def load_into(self, context: ssl.SSLContext) -> None:
        with tempfile.NamedTemporaryFile() as file:  # the ssl module reads only files
            file.write(self.certificate + b"\n" + self.key)
            file.flush()
            # A pair that does not match would leave the context unable to serve, so it is tried on another first.
            for each in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), context):
                each.load_cert_chain(file.name, password="")


def renewed(stored: Credentials, host: str, now: datetime, published: bytes) -> Credentials:
    """What the Secret should hold. `published` is the caBundle that the API server has had time to load."""
    current = next(iter(_parse(stored.certificate)), None)
    names = _names(current) if current else []
    if (
        not current
        or not _is_key_of(stored.key, current)
        or current.not_valid_after_utc <= now
        or _name(host) not in names
    ):
        # The earlier names stay, so that replicas with different addresses do not keep replacing the certificate.
        certificate, key = _issue(dict.fromkeys([*names, _name(host)]), now)
        return Credentials(certificate, key, bundle(now, stored.trusted, certificate))
    if stored.next_certificate and stored.next_certificate in published:
        return Credentials(stored.next_certificate, stored.next_key, stored.trusted)
    if not stored.next_certificate and current.not_valid_after_utc - now < _RENEW_BEFORE:
        certificate, key = _issue(names, now)
        stored = replace(stored, next_certificate=certificate, next_key=key)
    return replace(stored, trusted=bundle(now, stored.trusted, stored.certificate, stored.next_certificate))


def bundle(now: datetime, *bundles: bytes) -> bytes:
    """The certificates that have not expired, each once."""
    valid = (each for pem in bundles for each in _parse(pem) if each.not_valid_after_utc > now)
    return b"".join(sorted({each.public_bytes(_PEM) for each in valid}))


async def from_secret(client: Client, name: str, host: str, published: bytes) -> Credentials:
    """Read the Secret, and create or renew it if that is due. If replicas do so at once, the first one wins."""
    key = client.namespace, name
    while True:
        secret = await client.get(SECRET, key)
        if secret and secret.meta.labels.get(MANAGED_BY) != "shardctl":
            raise ShardctlError(
                f"The Secret {secret.path} was not made by shardctl. Delete it, or mount it and give --cert-dir."
            )
        found = (secret.to_dict().get("data") if secret else None) or {}
        stored = Credentials(*(base64.b64decode(found.get(each) or "") for each in _KEYS))
        wanted = renewed(stored, host, datetime.now(UTC), published)
        if wanted == stored:
            return stored
        data = {each: base64.b64encode(pem).decode() for each, pem in zip(_KEYS, astuple(wanted), strict=True)}
        try:
            if secret:
                exactly = {"resourceVersion": secret.meta.resource_version}
                await client.patch(SECRET, key, {"metadata": exactly, "data": data})
                return wanted
            metadata = {"name": name, "namespace": key[0], "labels": {MANAGED_BY: "shardctl"}}
            if await client.apply_new(
                SECRET, {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}
            ):
                return wanted
        except ApiError as error:
            if error.status != 409:
                raise


def from_folder(folder: Path, host: str) -> Credentials:
    remedy = "--cert-dir needs tls.crt, tls.key and ca.crt, as in the Secret of a cert-manager Certificate."
    try:
        found = Credentials(*((folder / name).read_bytes() for name in _KEYS[:3]))
    except OSError as error:
        raise BadInput(f"Cannot read {error.filename}: {error.strerror}. {remedy}") from None
    chain, now = _parse(found.certificate), datetime.now(UTC)
    if not (chain and _is_key_of(found.key, chain[0]) and bundle(now, found.trusted)):
        raise BadInput(f"{folder} does not hold a certificate, its key and a valid CA, in PEM. {remedy}")
    if chain[0].not_valid_after_utc <= now:
        raise BadInput(f"The certificate in {folder} has expired. Renew it.")
    if not {_name(host), x509.DNSName(f"*.{host.partition('.')[2]}")} & set(_names(chain[0])):
        raise BadInput(f"The certificate in {folder} is not for {host}. Add that to its dnsNames.")
    return found


def _issue(names: Iterable[x509.GeneralName], now: datetime) -> tuple[bytes, bytes]:
    key, serial = ec.generate_private_key(ec.SECP256R1()), x509.random_serial_number()
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"shardctl webhook {serial:x}")])
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), serial, now - _CLOCK_SKEW, now + LIFETIME)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(_PEM), private


def _parse(pem: bytes) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except ValueError:
        return []


def _is_key_of(key: bytes, certificate: x509.Certificate) -> bool:
    try:
        return serialization.load_pem_private_key(key, None).public_key() == certificate.public_key()
    except (ValueError, TypeError):
        return False


def _names(certificate: x509.Certificate) -> list[x509.GeneralName]:
    extensions = (each.value for each in certificate.extensions)
    return [name for each in extensions if isinstance(each, x509.SubjectAlternativeName) for name in each]


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
