"""Key pairs and public bundles, in the formats and folders that `sgit pki` uses."""

import hashlib
import json
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.text import decode_file, inert
from pibmo_relay.sites.settings import PASSPHRASE_VARIABLE
from pibmo_relay.store.files import write_atomically

MAX_BUNDLE = 64 << 10
_FINGERPRINT = re.compile(r"sha256:[0-9a-f]{16}")

type PublicKey = rsa.RSAPublicKey | ec.EllipticCurvePublicKey


@dataclass(frozen=True)
class KeyBundle:
    """Someone's public keys: one to encrypt to them, one to check what they signed."""

    label: str
    encrypt: rsa.RSAPublicKey
    sign: ec.EllipticCurvePublicKey

    @property
    def fingerprint(self) -> str:
        """The name of the whole bundle, as in sgit: its encryption key's fingerprint."""
        return fingerprint(self.encrypt)

    def as_json(self) -> dict[str, Any]:
        """What `sgit pki export` prints and `sgit pki import` reads."""
        return {
            "v": 1,
            "encrypt": _pem(self.encrypt),
            "sign": _pem(self.sign),
            "label": self.label,
            "fingerprint": self.fingerprint,
            "signing_fingerprint": fingerprint(self.sign),
        }


def fingerprint(key: PublicKey) -> str:
    der = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return f"sha256:{hashlib.sha256(der).hexdigest()[:16]}"


def read_bundle(path: Path) -> KeyBundle:
    """The bundle in a file. Raises RelayError if it is not one."""
    return parse_bundle(_read_object(path), str(path))


def parse_bundle(fields: dict[str, Any], name: str) -> KeyBundle:
    """Raises RelayError for weak keys, and for a fingerprint that is not the key's own."""
    try:
        encrypt = serialization.load_pem_public_key(fields["encrypt"].encode())
        sign = serialization.load_pem_public_key(fields["sign"].encode())
    except KeyError, AttributeError, ValueError, UnsupportedAlgorithm:
        raise _bad(name, "it needs public keys in PEM under 'encrypt' and 'sign'") from None
    if not isinstance(encrypt, rsa.RSAPublicKey) or encrypt.key_size < 2048:
        raise _bad(name, "its 'encrypt' key is not RSA of at least 2048 bits")
    if not isinstance(sign, ec.EllipticCurvePublicKey) or sign.curve.name != "secp256r1":
        raise _bad(name, "its 'sign' key is not ECDSA P-256")
    for field, key in (("fingerprint", encrypt), ("signing_fingerprint", sign)):
        if fields.get(field) not in (None, "", fingerprint(key)):
            raise _bad(name, f"its {field!r} is not that of its key, so it was altered")
    return KeyBundle(inert(str(fields.get("label") or ""), 200), encrypt, sign)


@dataclass(frozen=True)
class Keystore:
    """A folder like `~/.sg-send`: our own pairs under `keys/`, contacts under `keyring/`.

    Private keys are encrypted with the passphrase in SG_SEND_PASSPHRASE.
    """

    root: Path

    def generate(self, label: str = "") -> KeyBundle:
        """Make and keep a new pair."""
        label = inert(label, 200)
        locked = serialization.BestAvailableEncryption(_passphrase())
        decrypt = rsa.generate_private_key(public_exponent=65537, key_size=4096)
        sign = ec.generate_private_key(ec.SECP256R1())
        bundle = KeyBundle(label, decrypt.public_key(), sign.public_key())
        metadata = {
            "label": label,
            "algorithm": "RSA-OAEP",
            "key_size": decrypt.key_size,
            "encryption_fingerprint": bundle.fingerprint,
            "signing_fingerprint": fingerprint(bundle.sign),
            "created": int(time.time() * 1000),
        }
        # The metadata goes last: it is what makes a folder count as a pair.
        contents = {
            "private_key.pem": decrypt.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, locked),
            "signing_private.pem": sign.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, locked),
            "public_key.pem": _pem(bundle.encrypt).encode(),
            "signing_public.pem": _pem(bundle.sign).encode(),
            "metadata.json": json.dumps(metadata, indent=2).encode(),
        }
        for name, data in contents.items():
            self._write(self._pair(bundle.fingerprint) / name, data)
        return bundle

    def pairs(self) -> list[KeyBundle]:
        """The public halves of our own pairs."""
        return [
            parse_bundle(
                {
                    "label": _read_object(metadata).get("label"),
                    "encrypt": metadata.with_name("public_key.pem").read_text("ascii", "replace"),
                    "sign": metadata.with_name("signing_public.pem").read_text("ascii", "replace"),
                },
                str(metadata.parent),
            )
            for metadata in sorted(self.root.glob("keys/sha256_*/metadata.json"))
        ]

    def pair(self, wanted: str | None = None) -> KeyBundle:
        """Our pair with this fingerprint. None means the only one."""
        found = [pair for pair in self.pairs() if wanted in (None, pair.fingerprint)]
        if not found:
            which = f"the key pair {inert(wanted, 40)}" if wanted else "a key pair"
            raise RelayError(
                "no_key", f"{self.root} does not hold {which}. Make one with `lane keygen`."
            )
        if len(found) > 1:
            choices = ", ".join(pair.fingerprint for pair in found)
            raise RelayError("no_key", f"{self.root} holds several key pairs. Name one: {choices}.")
        return found[0]

    def add_contact(self, file: str | os.PathLike[str]) -> KeyBundle:
        """Keep the public bundle in `file`, and return it."""
        bundle = read_bundle(Path(file))
        contact = {
            "label": bundle.label,
            "fingerprint": bundle.fingerprint,
            "signing_fingerprint": fingerprint(bundle.sign),
            "public_key_pem": _pem(bundle.encrypt),
            "signing_key_pem": _pem(bundle.sign),
        }
        path = self.root / "keyring" / f"{bundle.fingerprint.replace(':', '_')}.json"
        self._write(path, json.dumps(contact, indent=2).encode())
        return bundle

    def contacts(self) -> list[KeyBundle]:
        contacts = []
        for path in sorted(self.root.glob("keyring/sha256_*.json")):
            fields = _read_object(path)
            keys = {"encrypt": fields.get("public_key_pem"), "sign": fields.get("signing_key_pem")}
            contacts.append(parse_bundle(fields | keys, str(path)))
        return contacts

    def find(self, given: str | os.PathLike[str]) -> KeyBundle:
        """The contact with this fingerprint, or the bundle in this file."""
        if not _FINGERPRINT.fullmatch(os.fspath(given)):
            return read_bundle(Path(given))
        for bundle in self.contacts():
            if bundle.fingerprint == given:
                return bundle
        raise RelayError("no_key", f"{self.root} has no contact {given}. Run `lane import FILE`.")

    def decryption_key(self, pair: str) -> rsa.RSAPrivateKey:
        key = self._unlock(pair, "private_key.pem")
        if not isinstance(key, rsa.RSAPrivateKey):
            raise _bad(pair, "its private encryption key is not RSA")
        return key

    def signing_key(self, pair: str) -> ec.EllipticCurvePrivateKey:
        key = self._unlock(pair, "signing_private.pem")
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise _bad(pair, "its private signing key is not ECDSA")
        return key

    def _write(self, path: Path, data: bytes) -> None:
        try:
            write_atomically(path, data, mode=0o600, durable=True)
        except OSError as error:
            raise RelayError(
                "bad_file", f"Cannot write in {self.root}: {error.strerror}."
            ) from None

    def _pair(self, name: str) -> Path:
        return self.root / "keys" / name.replace(":", "_")

    def _unlock(self, pair: str, name: str) -> object:
        data = (self._pair(self.pair(pair).fingerprint) / name).read_bytes()
        try:
            return serialization.load_pem_private_key(data, _passphrase())
        except ValueError, TypeError, UnsupportedAlgorithm:
            raise RelayError(
                "bad_passphrase", f"{PASSPHRASE_VARIABLE} does not unlock the key pair {pair}."
            ) from None


def _passphrase() -> bytes:
    if passphrase := os.environ.get(PASSPHRASE_VARIABLE):
        return os.fsencode(passphrase)
    raise RelayError(
        "no_passphrase", f"Set {PASSPHRASE_VARIABLE} to the passphrase that protects private keys."
    )


def _pem(key: PublicKey) -> str:
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def _read_object(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BUNDLE + 1)
        if len(data) > MAX_BUNDLE:
            raise _bad(str(path), "it is over the limit of 64 KiB")
        fields = json.loads(decode_file(data, str(path)))
    except OSError as error:
        raise RelayError("bad_bundle", f"Cannot read {path}: {error.strerror}.") from None
    except json.JSONDecodeError as error:
        raise _bad(str(path), f"it is not JSON ({error.msg} on line {error.lineno})") from None
    except ValueError, RecursionError:
        fields = None
    if not isinstance(fields, dict):
        raise _bad(str(path), "it is not a JSON object")
    return fields


def _bad(name: str, reason: str) -> RelayError:
    return RelayError("bad_bundle", f"{name} is not a usable key bundle: {reason}.")
