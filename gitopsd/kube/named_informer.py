"""An informer for a few named objects among any number of others."""

from collections.abc import Callable, Hashable

from gitopsd.core.objects.identity import Json
from gitopsd.kube.client import Reader
from gitopsd.kube.context import Context
from gitopsd.kube.errors import ApiError
from gitopsd.kube.informer import Informer, ListWatch, Name, T, name_of, version_of
from gitopsd.kube.transport import Transport

_METADATA_EVENTS = {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"}


class NamedInformer(Informer[T]):
    """Follows only the objects that were asked for with `read`. It lists nothing, and keeps nothing of the others.

    A watch cannot select several names, so it brings the events of all. With `metadata_only` they lack the objects'
    content, and a followed object is read again when it changes. Without it, the rights to list and watch are enough.
    """

    def __init__(
        self,
        transport: Transport,
        list_watch: ListWatch,
        project: Callable[[Json], T | None],
        changed: Callable[[Name, T | None, T | None], None],
        interrupted: Callable[[ListWatch], None] | None = None,
        index: Callable[[T], Hashable] = lambda _: None,
        *,
        metadata_only: bool = False,
    ) -> None:
        super().__init__(transport, list_watch, project, changed, interrupted, index)
        self._metadata_only = metadata_only
        self._watch_headers = _METADATA_EVENTS if metadata_only else {}
        self._followed: dict[Name, int | None] = {}
        """The resourceVersion at which each object, or its absence, is known. None until a read succeeds."""

    def knows(self, name: Name) -> bool:
        """Whether the object has been read, so that `get` tells of it as far as the watch has got."""
        return self._followed.get(name) is not None

    def read(self, name: Name, ctx: Context) -> Json | None:
        """Gets the object from the server, and follows it from here on."""
        with self._lock:
            self._followed.setdefault(name, None)
        return self._read(name, ctx, self._position_number)

    def forget(self, name: Name) -> None:
        with self._lock:
            self._followed.pop(name, None)
            self._store(name, 0, None)

    def list(self, ctx: Context) -> None:
        """Finds where the watch is to start, and reads the followed objects again."""
        resource, namespace, _ = self.list_watch
        start = Reader(self._transport, ctx).list_version(resource, namespace)
        with self._lock:
            self._advance(start)
            # After a restore of etcd, versions are lower than those that we know.
            self._followed = {name: None if known is None else 0 for name, known in self._followed.items()}
            names = tuple(self._followed)
        for name in names:
            self._refresh(name, ctx, version_of(start))
        self.current = True

    def _take_change(self, obj: Json, *, is_deleted: bool) -> None:
        name, version = name_of(obj), version_of(obj)
        if name in self._followed and not 0 < version <= (self._followed.get(name) or 0):
            if self._metadata_only and not is_deleted:
                self._refresh(name, self._ctx, version)
            else:
                self._learn(name, version, None if is_deleted else self._project(obj))
        with self._lock:
            self._advance(obj)

    def _read(self, name: Name, ctx: Context, version_before: int) -> Json | None:
        """An absence has no resourceVersion, so it gets one that the cluster had reached before the request."""
        reader, resource = Reader(self._transport, ctx), self.list_watch.resource
        obj = reader.get(resource, *name) if self._metadata_only else reader.list_one(resource, *name)
        if obj is None:
            self._learn(name, version_before, None)
        else:
            self._learn(name, version_of(obj), self._project(obj))
        return obj

    def _refresh(self, name: Name, ctx: Context, version_before: int) -> None:
        """An object that cannot be read must not hold up the others. Its users are told, and meet the error too."""
        try:
            self._read(name, ctx, version_before)
        except ApiError as error:
            if not error.status:
                raise  # The server is silent, and would be so for every other object.
            with self._lock:
                old = self.get(name)
                self._store(name, 0, None)
                if name in self._followed:
                    self._followed[name] = None
            self._changed(name, old, None)

    def _learn(self, name: Name, version: int, new: T | None) -> None:
        """Announces a difference even if this is the older state, since whoever read it goes on with it."""
        with self._lock:
            if name not in self._followed:
                return
            known, old = self._followed[name], self.get(name)
            if version >= (known or 0):
                self._followed[name] = version
                self._store(name, version, new)
        if known is not None and old != new:
            self._changed(name, old, new)
