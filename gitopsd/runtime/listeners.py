"""How the services tell their user, the daemon or a command, of what watches and fetches find."""

from collections.abc import Callable
from typing import Generic, ParamSpec

from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.objects.resource import Resource
from gitopsd.core.plan.live_object import LiveObject

P = ParamSpec("P")


class Signal(Generic[P]):
    """Calling it calls every connected handler, on the caller's thread."""

    def __init__(self) -> None:
        self._handlers: list[Callable[P, object]] = []

    def connect(self, handler: Callable[P, object]) -> None:
        self._handlers.append(handler)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> None:
        for handler in self._handlers:
            handler(*args, **kwargs)


class Listeners:
    """The signals of the watches. Their handlers run on the watches' threads, so they must not block."""

    def __init__(self) -> None:
        self.object_changed = Signal[[ObjectId, LiveObject | None, LiveObject | None]]()
        """An object with our labels has changed from the first state to the second."""
        self.object_offered = Signal[[Key]]()
        """Another App has given up an object that this one declares. A reconcile tells of that, and no watch."""
        self.autoscaler_changed = Signal[[ObjectId]]()
        """This workload has gained or lost a HorizontalPodAutoscaler."""
        self.reference_changed = Signal[[ObjectId]]()
        """An object has changed that a build may have read."""
        self.health_changed = Signal[[Key]]()
        """This App's health may have changed, though none of its own objects has."""
        self.inventory_changed = Signal[[Key]]()
        """This App's stored inventory has changed."""
        self.state_changed = Signal[[str, Key]]()
        """A stored object of this role has changed, which is about this App or Source."""
        self.state_restored = Signal[[Resource, str, str]]()
        """The stored object of this name was written again from memory, after the loss that the text describes."""
