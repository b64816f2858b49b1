"""This module makes a farm's own certificate authority, and the certificate that its servers present."""

import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from vkfarm.errors import InputError
from vkfarm_cli.stack.secret_files import write_private

LIFETIME = timedelta(days=3650)
CLOCK_SKEW = timedelta(days=30)
"""Certificates are dated back by this much, for machines whose clocks are behind."""
_HOST_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9.-]{0,251}[A-Za-z0-9])?")
_USES = ("digital_signature", "content_commitment", "key_encipherment", "data_encipherment", "key_agreement")
_NO_OTHER_USE = dict.fromkeys((*_USES, "crl_sign", "encipher_only", "decipher_only"), False)


@dataclass(frozen=True)
class Certificates:
    authority: Path
    certificate: Path
    key: Path


def issue(folder: Path, hosts: Sequence[str]) -> Certificates:
    """Issue a new certificate for these names. The authority is made once and kept, since workers have it pinned."""
    names = [_alternative_name(host) for host in dict.fromkeys(hosts)]
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    files = Certificates(*(folder.absolute() / name for name in ("ca.pem", "server.pem", "server.key")))
    if not files.authority.exists():
        key = _new_key(folder / "ca.key")
        builder = (
            _builder("vkfarm authority", key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(x509.KeyUsage(key_cert_sign=True, **_NO_OTHER_USE), critical=True)
        )
        _sign(builder, key, files.authority)
    signer = serialization.load_pem_private_key((folder / "ca.key").read_bytes(), password=None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    builder = (
        _builder("vkfarm server", _new_key(files.key))
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
    _sign(builder, signer, files.certificate)
    return files


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        if _HOST_NAME.fullmatch(host):
            return x509.DNSName(host)
    else:
        if not address.is_unspecified:
            return x509.IPAddress(address)
    raise InputError(f"{host!r} is not a name or address by which others can reach this machine (give no port)")


def _new_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    text = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    write_private(path, text.decode())
    return key


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _builder(subject: str, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer_name=_name("vkfarm authority"),
        subject_name=_name(subject),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - CLOCK_SKEW,
        not_valid_after=now + LIFETIME,
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _sign(builder: x509.CertificateBuilder, signer: ec.EllipticCurvePrivateKey, path: Path) -> None:
    write_private(path, builder.sign(signer, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode())
