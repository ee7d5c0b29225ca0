"""The sandbox's errors."""

from gitopsd.core.errors import GitopsdError
from gitopsd.core.reason import Reason


class SandboxError(GitopsdError):
    reason = Reason.SANDBOX_FAILED
