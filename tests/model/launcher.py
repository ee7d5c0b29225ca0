"""`gitopsd` with a short Lease and removal grace, and with the mutation that MODEL_MUTATION names, if any."""

import dataclasses
import os

from gitopsd.cli.invocation import Invocation
from gitopsd.cli.main import main
from gitopsd.daemon.queue.workqueue import WorkQueue

_SHORTER = {"lease_duration": 4, "removal_grace": 0.3}

if __name__ == "__main__":
    settings = Invocation.settings
    Invocation.settings = lambda *arguments: dataclasses.replace(settings(*arguments), **_SHORTER)
    # The queue's depth then counts running reconciles too, which tells a quiet daemon from one in a slow build.
    WorkQueue.__len__ = lambda self: 0 if self.is_empty else 1
    if mutation := os.environ.get("MODEL_MUTATION"):
        from tests.model import mutants

        getattr(mutants, mutation)()
    main()
