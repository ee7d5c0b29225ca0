"""Keeps the daemon's process small. Both measures affect the whole process, so they are taken by its entry point."""

import ctypes
import importlib
import platform
import sys
from types import ModuleType

# The numbers of mallopt's parameters, from glibc's malloc.h.
_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8
_LARGE_BLOCK = 1024 * 1024

# The kubernetes package imports these for its own OIDC and Google logins and for `exec` in Pods, none of which we use.
_UNUSED_BY_US = (
    *("oauthlib", "oauthlib.oauth2", "requests_oauthlib"),
    *("google.auth", "google.auth.transport.requests", "kubernetes.stream"),
)


def tune_malloc() -> None:
    """Must come before any thread starts.

    glibc gives threads heaps of their own, each of which stays as large as it ever was. Python's threads take turns
    anyway, and can share one. glibc also stops returning large blocks to the system once it has seen one freed, unless
    it is told what counts as large.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_ARENA_MAX, 1)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK)


def load_kubernetes_sparingly() -> None:
    """Imports the package with empty stand-ins for the modules that we never use, which take 6 MiB."""
    stand_ins = {name: ModuleType(name) for name in _UNUSED_BY_US if name not in sys.modules}
    for stand_in in stand_ins.values():
        vars(stand_in)["OAuth2Session"] = None  # The one name that is imported from them.
    sys.modules.update(stand_ins)
    try:
        importlib.import_module("kubernetes")
    except ImportError:
        pass  # Another version of the package needs more of them, and gets the real ones at its next import.
    finally:
        for name in stand_ins:
            del sys.modules[name]
