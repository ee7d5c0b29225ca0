"""Errors that reach the user as one clear message, never as a traceback."""

from typing import Self

from gitopsd.core.reason import Reason


class GitopsdError(Exception):
    """The base of all such errors.

    `reason` is a stable code for scripts. The message is for people, and holds no secret value.
    """

    reason = Reason.FAILED

    def __init__(self, message: str, *, reason: Reason | None = None) -> None:
        super().__init__(message)
        self.message = message
        if reason is not None:
            self.reason = reason

    def copy(self) -> Self:
        """Returns the error without its traceback.

        An error that is kept would hold on to its frames, and gain more each time that it is raised.
        """
        copied = type(self).__new__(type(self), *self.args)  # Subclasses differ in what their constructors take.
        vars(copied).update(vars(self))
        return copied


class ConfigError(GitopsdError):
    reason = Reason.INVALID_CONFIGURATION


class NotFoundError(GitopsdError):
    """The caller named something that is not configured."""

    reason = Reason.NOT_FOUND


class ConflictError(GitopsdError):
    """What the caller acted on has changed since they saw it."""

    reason = Reason.CONFLICT


class OvertakenError(ConflictError):
    """A manual App changed between a trigger and its reconcile. `commit` is the one that was triggered."""

    def __init__(self, message: str, commit: str) -> None:
        super().__init__(message)
        self.commit = commit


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
    """The work was cancelled, by a shutdown or a deadline."""

    reason = Reason.STOPPED
