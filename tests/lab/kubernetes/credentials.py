"""The certificates, keys and tokens of one throwaway control plane."""

import datetime
import ipaddress
import secrets
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

API_ADDRESS_IN_GUEST = "10.0.2.100"


class Credentials:
    """One authority, and one certificate that every daemon uses, both as a server and as a client."""

    def __init__(self, folder: Path) -> None:
        self.authority = folder / "authority.crt"
        self.certificate = folder / "daemon.crt"
        self.key = folder / "daemon.key"
        self.service_account_key = folder / "service-accounts.key"
        self.token_file = folder / "tokens.csv"
        self.admin_token = secrets.token_hex(16)

        folder.mkdir(mode=0o700)
        self.token_file.write_text(f"{self.admin_token},admin,admin,system:masters\n")
        _write_new_key(self.service_account_key)
        authority_key = ec.generate_private_key(ec.SECP256R1())
        _write_signed(self.authority, _authority_certificate(authority_key), authority_key)
        _write_signed(self.certificate, _daemon_certificate(_write_new_key(self.key)), authority_key)


def _write_new_key(path: Path) -> ec.EllipticCurvePrivateKey:
    # Elliptic curves, because RSA handshakes are slow in an emulated guest.
    key = ec.generate_private_key(ec.SECP256R1())
    path.write_bytes(
        key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
    )
    return key


def _write_signed(path: Path, draft: x509.CertificateBuilder, signer: ec.EllipticCurvePrivateKey) -> None:
    signer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    certificate = draft.add_extension(signer_id, critical=False).sign(signer, hashes.SHA256())
    path.write_bytes(certificate.public_bytes(serialization.Encoding.PEM))


def _authority_certificate(key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    signs_certificates = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=True,
        crl_sign=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        _draft("lab-authority", key)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(signs_certificates, critical=True)
    )


def _daemon_certificate(key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    addresses = [x509.IPAddress(ipaddress.ip_address(a)) for a in ("127.0.0.1", API_ADDRESS_IN_GUEST)]
    usages = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    return (
        _draft("lab-daemon", key)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost"), *addresses]), critical=False)
        .add_extension(x509.ExtendedKeyUsage(usages), critical=False)
    )


def _draft(subject: str, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    now = datetime.datetime.now(datetime.UTC)
    return x509.CertificateBuilder(
        issuer_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "lab-authority")]),
        subject_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, subject)]),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - datetime.timedelta(days=1),
        not_valid_after=now + datetime.timedelta(days=30),
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
