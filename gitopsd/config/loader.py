"""What the CLI hands to a command or to the daemon, for it to load the configuration from."""

from collections.abc import Hashable
from typing import Protocol

from gitopsd.core.fleet.configuration import Configuration


class ConfigLoader(Protocol):
    def load(self) -> Configuration:
        """Raises ConfigError, with one problem a line."""

    def fingerprint(self) -> Hashable:
        """Returns a value that changes whenever the content might have. It is cheap, and never raises.

        Take it before `load`, so that a change during the load is noticed afterwards.
        """
