"""`gitopsd demo`, which narrates the tour that `gitopsd.demo` performs."""

import contextlib
import importlib.util
import signal
import sys
import time

import click

from gitopsd.cli.invocation import Invocation
from gitopsd.cli.options import Command
from gitopsd.cli.signals import Interrupted, raise_on_interrupt
from gitopsd.core.errors import ConfigError, GitopsdError
from gitopsd.core.reason import Reason


@click.command(cls=Command, short_help="Take a tour on a local control plane.")
@click.option("--once", is_flag=True, help="Stop after the tour.")
def demo(invocation: Invocation, once: bool) -> int:
    """Start a local control plane, a sample repository and the daemon, and take a short tour.

    Never touches your own cluster or kubeconfig. On a terminal it then stays up until Ctrl-C. Exits 0 if every step
    of the tour really happened.
    """
    if foreign := sorted(invocation.typed - {"output", "log_level", "log_format"}):
        raise click.UsageError(f"The demo brings its own cluster and settings; drop --{foreign[0].replace('_', '-')}.")
    if not all(importlib.util.find_spec(module) for module in ("rattler", "cryptography")):
        raise ConfigError("the demo needs its extra: pip install 'gitopsd[demo]'", reason=Reason.EXTRA_MISSING)

    from gitopsd.cli.view.narration import Narration
    from gitopsd.demo import stage as stages
    from gitopsd.demo import tour

    # A closed terminal must stop the control plane too.
    raise_on_interrupt(signal.SIGHUP)
    stay = not once and sys.stdout.isatty()
    narration = Narration(invocation.as_json, len(tour.STEPS))
    stages.install_programs()
    with contextlib.ExitStack() as running:
        with narration.setting_up():
            stage = running.enter_context(stages.opened())
        for title, perform in tour.STEPS.items():
            narration.begin(title)
            try:
                narration.saw(perform(stage, narration))
            except GitopsdError as error:
                raise stages.DemoError(f"the step {title!r} failed: {error.message}") from None
        with contextlib.suppress(Interrupted):
            narration.end(tour.things_to_try(stage), f"{stage.server}/", stay)
            while stay:
                stage.check_daemon()
                time.sleep(0.5)
    return 0
