"""sgit's `.enc` envelope: AES-256-GCM under an RSA-OAEP key, signed with ECDSA P-256."""

import base64
import json
import os

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa, utils
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256

from pibmo_relay.model.errors import RelayError
from pibmo_relay.sites.lane.keys import fingerprint

_OAEP = padding.OAEP(padding.MGF1(SHA256()), SHA256(), label=None)
_ECDSA = ec.ECDSA(SHA256())
_HALF = 32


def seal(
    plaintext: bytes, recipient: rsa.RSAPublicKey, signer: ec.EllipticCurvePrivateKey
) -> bytes:
    """The contents of a signed `.enc` file that only `recipient` can open."""
    key, nonce = AESGCM.generate_key(256), os.urandom(12)
    ciphertext = AESGCM(key).encrypt(nonce, plaintext, None)
    r, s = utils.decode_dss_signature(signer.sign(ciphertext, _ECDSA))
    binary = {
        "w": recipient.encrypt(key, _OAEP),
        "i": nonce,
        "c": ciphertext,
        "s": r.to_bytes(_HALF) + s.to_bytes(_HALF),
    }
    fields = {name: base64.b64encode(value).decode() for name, value in binary.items()}
    envelope = {"v": 2, **fields, "f": fingerprint(signer.public_key())}
    return base64.b64encode(json.dumps(envelope).encode())


def unseal(data: bytes, recipient: rsa.RSAPrivateKey, signer: ec.EllipticCurvePublicKey) -> bytes:
    """The plaintext of an envelope that `signer` signed. Raises RelayError with the reason.

    The envelope's own claim of who signed it is ignored, and nothing unsigned is decrypted.
    """
    try:
        fields = json.loads(base64.b64decode(data))
        wrapped, nonce, ciphertext = (base64.b64decode(fields[name]) for name in "wic")
        signature = base64.b64decode(fields.get("s") or "")
    except ValueError, TypeError, KeyError, RecursionError:
        raise _refusal("it is not an envelope") from None
    if fields.get("v") != 2:
        raise _refusal("it is not a version 2 envelope")
    if not signature:
        raise _refusal("it is not signed")
    r, s = int.from_bytes(signature[:_HALF]), int.from_bytes(signature[_HALF : 2 * _HALF + 1])
    try:
        signer.verify(utils.encode_dss_signature(r, s), ciphertext, _ECDSA)
    except InvalidSignature:
        raise _refusal("it is not signed by the key registered for this lane") from None
    try:
        return AESGCM(recipient.decrypt(wrapped, _OAEP)).decrypt(nonce, ciphertext, None)
    except ValueError, InvalidTag:
        raise _refusal("it is not encrypted to the postmaster's key") from None


def _refusal(reason: str) -> RelayError:
    return RelayError("bad_envelope", reason)
