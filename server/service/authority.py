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
            key = new_key()
            draft = _draft("Hushfed", key.public_key(), 30 * LIFETIME)
            root = draft.add_extension(x509.BasicConstraints(True, 0), True).sign(
                key, hashes.SHA256()
            )
            replace_file(path, key_pem(key) + certificate_pem(root))
        try:
            self.key = load_key(path.read_bytes())
            self.certificate = x509.load_pem_x509_certificate(path.read_bytes())
        except ValueError:
            raise InputError(
                f"{path} is damaged; restore it, or every site must enrol again"
            ) from None
        self.fingerprint = fingerprint(self.key.public_key())

    def for_site(
        self, key: CertificatePublicKeyTypes, lifetime: timedelta = LIFETIME
    ) -> x509.Certificate:
        """It grants nothing by itself: the registry says whose key it is."""
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
        draft = _draft("site", key, lifetime).add_extension(usage, False)
        return draft.sign(self.key, hashes.SHA256())

    def for_server(self) -> tuple[Key, x509.Certificate]:
        key, usage = new_key(), x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        names = x509.SubjectAlternativeName([x509.DNSName(COORDINATOR_NAME)])
        draft = _draft("coordinator", key.public_key(), LIFETIME).add_extension(usage, False)
        return key, draft.add_extension(names, False).sign(self.key, hashes.SHA256())


def _draft(
    subject: str, key: CertificatePublicKeyTypes, lifetime: timedelta
) -> x509.CertificateBuilder:
    issuer, holder = (
        x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]) for name in ("Hushfed", subject)
    )
    now, serial = datetime.now(UTC), x509.random_serial_number()
    return x509.CertificateBuilder(issuer, holder, key, serial, now - _CLOCK_SKEW, now + lifetime)
