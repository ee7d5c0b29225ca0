"""Errors that reach the user as one clear message, never as a traceback."""

from typing import Self

from gitopsd.core.reason import Reason


class GitopsdError(Exception):
    """`reason` is a stable code for scripts; the message is for people and holds no secret value."""

    reason = Reason.FAILED

    def __init__(self, message: str, *, reason: Reason | None = None) -> None:
        super().__init__(message)
        self.message = message
        if reason is not None:
            self.reason = reason

    def copy(self) -> Self:
        """With no traceback. An error that is kept would hold its frames, and gain more each time it is raised."""
        return type(self)(self.message, reason=self.reason)


class ConfigError(GitopsdError):
    reason = Reason.INVALID_CONFIGURATION


class NotFoundError(GitopsdError):
    """A name that is not configured."""

    reason = Reason.NOT_FOUND


class ConflictError(GitopsdError):
    """What the caller had seen is no longer so."""

    reason = Reason.CONFLICT


class SourceError(GitopsdError):
    reason = Reason.FETCH_FAILED


class BuildError(GitopsdError):
    reason = Reason.BUILD_FAILED


class ClusterError(GitopsdError):
    reason = Reason.CLUSTER_ERROR


class StateError(GitopsdError):
    reason = Reason.STATE_UNREADABLE


class ProgramError(GitopsdError):
    """A child program is missing, ran out of time, or printed too much."""

    reason = Reason.PROGRAM_FAILED


class StoppedError(GitopsdError):
    """The permit to work ran out: a shutdown or a deadline."""

    reason = Reason.STOPPED
