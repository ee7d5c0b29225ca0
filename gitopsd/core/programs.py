"""The oldest version of each external program that gitopsd works with, and how to read a program's version."""

import re
from typing import NamedTuple

Version = tuple[int, ...]


class Requirement(NamedTuple):
    oldest: Version
    version_arguments: tuple[str, ...]


REQUIREMENTS = {
    # Only keyless signatures need it. This is the oldest that the tests have run.
    "cosign": Requirement((3, 0, 4), ("version",)),
    # Older ones ignore GIT_CONFIG_GLOBAL, which keeps our own logins from tenants.
    "git": Requirement((2, 32), ("version",)),
    # Helm 3 does not give `.Capabilities` the cluster's APIs, so a chart may silently leave objects out.
    "helm": Requirement((4, 0), ("version", "--short")),
    # Some builds need a newer one, as below.
    "kustomize": Requirement((4, 5), ("version",)),
    # Older ones have no `decrypt` command. Without the first flag, sops asks GitHub for its newest release.
    "sops": Requirement((3, 9), ("--disable-version-check", "--version")),
}
KUSTOMIZE_FOR_LIST_KINDS = (5, 5)
"""Older ones silently drop every object whose kind ends in `List`, such as an IPAllowList."""
KUSTOMIZE_FOR_HELM_4 = (5, 8, 1)
"""Older ones can run only Helm 3. That will do there, since kustomize is given the cluster's APIs to pass on."""
_VERSION = re.compile(r"(?<![0-9.])[0-9]{1,9}\.[0-9]{1,9}(?:\.[0-9]{1,9})?")


def version_in(output: str) -> Version | None:
    """Returns None if the program names no version. Builds from source often print only `(devel)` or `0.0.0`."""
    found = _VERSION.search(output)
    version = tuple(map(int, found[0].split("."))) if found else ()
    return version if any(version) else None


def shortfall(version: Version | None, oldest: Version) -> str:
    """Says how a program is too old, or returns "". One whose version is unknown is let through."""
    if version is None or version >= oldest:
        return ""
    found, needed = (".".join(map(str, numbers)) for numbers in (version, oldest))
    return f"is version {found}, and gitopsd needs {needed} or later"
