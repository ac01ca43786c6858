"""The coordinator's certificate authority, made once and kept."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from hushfed.protos.channel import COORDINATOR_NAME
from hushfed.protos.keys import Key, certificate_pem, fingerprint, key_pem, load_key, new_key
from hushfed.task.errors import InputError
from hushfed.task.files import replace_file

LIFETIME = timedelta(days=365)
_CLOCK_SKEW = timedelta(days=1)


class Authority:
    def __init__(self, path: Path) -> None:
        if not path.exists():
            _store_root(path, new_key())
        try:
            self.key = load_key(path.read_bytes())
            self.certificate = x509.load_pem_x509_certificate(path.read_bytes())
        except ValueError:
            raise InputError(
                f"{path} is damaged; restore it, or every site must enrol again"
            ) from None
        # An earlier release's fails strict checks. With the same key and name, sites that hold it
        # accept all that this one issues.
        if not any(isinstance(e.value, x509.KeyUsage) for e in self.certificate.extensions):
            self.certificate = _store_root(path, self.key)
        self.fingerprint = fingerprint(self.key.public_key())

    def for_site(
        self, key: CertificatePublicKeyTypes, lifetime: timedelta = LIFETIME
    ) -> x509.Certificate:
        """It grants nothing by itself: the registry says whose key it is."""
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
        return _signed(_draft("site", key, lifetime).add_extension(usage, False), self.key)

    def for_server(self) -> tuple[Key, x509.Certificate]:
        key, usage = new_key(), x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        names = x509.SubjectAlternativeName([x509.DNSName(COORDINATOR_NAME)])
        draft = _draft("coordinator", key.public_key(), LIFETIME).add_extension(usage, False)
        return key, _signed(draft.add_extension(names, False), self.key)


def _store_root(path: Path, key: Key) -> x509.Certificate:
    root = _signed(_draft("Hushfed", key.public_key(), 30 * LIFETIME, issues=True), key)
    replace_file(path, key_pem(key) + certificate_pem(root))
    return root


def _signed(draft: x509.CertificateBuilder, issuer: Key) -> x509.Certificate:
    identifier = x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer.public_key())
    return draft.add_extension(identifier, False).sign(issuer, hashes.SHA256())


def _draft(
    subject: str, key: CertificatePublicKeyTypes, lifetime: timedelta, *, issues: bool = False
) -> x509.CertificateBuilder:
    """It has the extensions that RFC 5280 asks for, bar the issuer's key identifier."""
    issuer, holder = (
        x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]) for name in ("Hushfed", subject)
    )
    now, serial = datetime.now(UTC), x509.random_serial_number()
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=issues,
        crl_sign=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder(issuer, holder, key, serial, now - _CLOCK_SKEW, now + lifetime)
        .add_extension(x509.BasicConstraints(issues, 0 if issues else None), True)
        .add_extension(usage, True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), False)
    )
