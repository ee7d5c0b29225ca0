"""Hands keys and certificates to programs that accept only a path."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator


@contextlib.contextmanager
def memory_file(content: bytes) -> Iterator[str]:
    """Yields a path that only our user can read. On Linux nothing reaches a disk or is left if we are killed."""
    if sys.platform == "linux" and os.path.isdir("/proc/self/fd"):
        with open(os.memfd_create("gitopsd"), "wb") as file:
            os.fchmod(file.fileno(), 0o600)
            file.write(content)
            file.flush()
            # The path names our own descriptor, since ssh closes the ones that it inherits.
            yield f"/proc/{os.readlink('/proc/self')}/fd/{file.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(prefix="gitopsd-") as named:
            named.write(content)
            named.flush()
            yield named.name
