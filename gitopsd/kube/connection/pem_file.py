"""Hands certificates and keys to the ssl module, which takes only paths."""

import contextlib
import os
import tempfile
import weakref


class PemFile(os.PathLike[str]):
    """A private temporary file, which is deleted when nothing refers to this object any more.

    The kubernetes package would keep each certificate and key that it ever saw, on disk and in memory, until we exit.
    """

    def __init__(self, content: bytes) -> None:
        self.content = content
        descriptor, self._path = tempfile.mkstemp(prefix="gitopsd-", suffix=".pem")
        weakref.finalize(self, _delete, self._path)
        with open(descriptor, "wb") as file:
            file.write(content)

    def __fspath__(self) -> str:
        return self._path


def _delete(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)
