"""P-256 keys and their encodings."""

import hashlib
from functools import lru_cache
from typing import Protocol

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as formats
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

CURVE = ec.SECP256R1()
Key = ec.EllipticCurvePrivateKey


def new_key() -> Key:
    return ec.generate_private_key(CURVE)


def key_pem(key: Key) -> bytes:
    return key.private_bytes(
        formats.Encoding.PEM, formats.PrivateFormat.PKCS8, formats.NoEncryption()
    )


def load_key(pem: bytes) -> Key:
    key = formats.load_pem_private_key(pem, None)
    if not isinstance(key, Key):
        raise ValueError("expected a P-256 key")
    return key


def certificate_pem(certificate: x509.Certificate) -> bytes:
    return certificate.public_bytes(formats.Encoding.PEM)


def public_der(key: PublicKeyTypes) -> bytes:
    return key.public_bytes(formats.Encoding.DER, formats.PublicFormat.SubjectPublicKeyInfo)


def fingerprint(key: PublicKeyTypes) -> str:
    """Of the key and not the certificate, so that it outlasts renewal."""
    return hashlib.sha256(public_der(key)).hexdigest()


def signed(key: Key, statement: bytes) -> dict[str, str]:
    """The public key and the signature, in hexadecimal."""
    value = key.sign(statement, ec.ECDSA(hashes.SHA256()))
    return {"key": public_der(key.public_key()).hex(), "value": value.hex()}


class HexSignature(Protocol):
    """What `signed` gives, as attributes."""

    @property
    def key(self) -> str: ...

    @property
    def value(self) -> str: ...


def signed_by(signature: HexSignature | None, statement: bytes) -> str:
    """The fingerprint of the key that signed `statement`, or a `ValueError`."""
    if signature is None:
        raise ValueError("there is no signature")
    return _signer(bytes.fromhex(signature.key), bytes.fromhex(signature.value), statement)


@lru_cache(maxsize=1 << 14)  # in a simulation, every site checks the same signatures
def _signer(public: bytes, signature: bytes, statement: bytes) -> str:
    try:
        key = formats.load_der_public_key(public)
        if isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name == CURVE.name:
            key.verify(signature, statement, ec.ECDSA(hashes.SHA256()))
            return fingerprint(key)
    except (InvalidSignature, UnsupportedAlgorithm):
        pass
    raise ValueError("a signature is not its signer's")


def derived(secret: bytes, purpose: str) -> bytes:
    """32 bytes of key for one purpose."""
    return HKDF(hashes.SHA256(), 32, None, purpose.encode()).derive(secret)


def derived_key(secret: bytes) -> Key:
    """248 bits, so that the scalar is always below the curve's order."""
    return ec.derive_private_key(1 + int.from_bytes(derived(secret, "identity")[:31]), CURVE)
