from gitopsd.core.errors import GitopsdError
from gitopsd.core.reason import Reason


class SandboxError(GitopsdError):
    reason = Reason.SANDBOX_FAILED


def missing_extra(error: ImportError) -> SandboxError:
    return SandboxError(f"the sandbox needs the Python module {error.name}; install gitopsd with its [demo] extra")
