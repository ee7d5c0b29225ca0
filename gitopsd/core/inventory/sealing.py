"""Encrypts a text that is stored in an inventory, with the installation's key. An inventory is no Secret."""

import base64
import hashlib
import zlib
from typing import TYPE_CHECKING

from gitopsd.core.objects.digest import Digester

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

_PREFIX = "sealed:"


def sealed(text: str, digest: Digester) -> str:
    """Equal texts give equal results, so these can still be compared."""
    return _PREFIX + base64.b64encode(_cipher(digest).encrypt(zlib.compress(text.encode()), None)).decode()


def opened(stored: str, digest: Digester) -> str:
    """Returns a text that was never sealed as it is. Raises ValueError if the key is another."""
    if not stored.startswith(_PREFIX):
        return stored
    from cryptography.exceptions import InvalidTag

    try:
        return zlib.decompress(_cipher(digest).decrypt(base64.b64decode(stored[len(_PREFIX) :]), None)).decode()
    except InvalidTag:
        raise ValueError("it was sealed with another key") from None


def _cipher(digest: Digester) -> "AESSIV":
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

    return AESSIV(hashlib.blake2b(key=digest.key, person=b"sealing").digest())
