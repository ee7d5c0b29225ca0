"""Where the configuration comes from."""

from collections.abc import Hashable
from typing import Protocol

from gitopsd.core.fleet.configuration import Configuration


class ConfigProvider(Protocol):
    def load(self) -> Configuration:
        """Raises ConfigError, with one problem a line."""

    def fingerprint(self) -> Hashable:
        """Changes whenever the content might have. Cheap, and never raises.

        Take it before `load`, so that a change during the load is noticed afterwards.
        """
