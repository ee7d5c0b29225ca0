"""Tells a whole tar archive from one whose files would seem to have been removed."""

from collections.abc import Callable

_BLOCK = 512
_CHUNK = 20 * _BLOCK


def fault_at_end(last_block: bytes, read: Callable[[int], bytes]) -> str:
    """Reads the rest of an archive that tarfile is done with, and returns what is wrong with it, or "".

    `last_block` is what tarfile read last. It stops without a word at the end of the data, at a damaged header, and at
    the end of the first of several archives. Reading on also makes gzip compare its checksum.
    """
    if len(last_block) < _BLOCK:
        return "it is cut short, with no end-of-archive block"
    if last_block.strip(b"\0"):
        return "a header is damaged"
    while rest := read(_CHUNK):
        if rest.strip(b"\0"):
            return "more follows its end, as when two archives are joined"
    return ""
