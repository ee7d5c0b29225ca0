"""Raises Ctrl-C and SIGTERM as an exception in the main thread, so that clean-up runs for both."""

import signal
from types import FrameType

INTERRUPTS = (signal.SIGINT, signal.SIGTERM)


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.signal = signal.Signals(number)


def raise_on_interrupt(*others: signal.Signals) -> None:
    def interrupt(number: int, _frame: FrameType | None) -> None:
        ignore_interrupts(*others)
        raise Interrupted(number)

    for number in (*INTERRUPTS, *others):
        signal.signal(number, interrupt)


def ignore_interrupts(*others: signal.Signals) -> None:
    """Lets clean-up finish. SIG_IGN would not do, because child programs inherit it."""
    for number in (*INTERRUPTS, *others):
        signal.signal(number, lambda *_: None)
