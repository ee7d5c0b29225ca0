"""Flux's Receivers: which one a webhook's path belongs to, and the reconcile requests that a call to it makes.

Every replica has this. A request is only an annotation on a resource, so it needs no leader, and it also reaches the
controllers of Flux that still run.
"""

import base64
import hmac
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

import structlog

from gitopsd.config.flux.installation import Flags
from gitopsd.config.resources import Listing
from gitopsd.core.errors import ConfigError, GitopsdError, NotFoundError
from gitopsd.core.objects import flux
from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.objects.resource import SECRETS, Resource
from gitopsd.core.reason import Reason
from gitopsd.core.spec.receiver import ReceiverSpec, Target, webhook_path
from gitopsd.core.syntax import cel
from gitopsd.daemon.queue.debounce import QUIET, Bursts
from gitopsd.kube.client import Guard
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.context import Context
from gitopsd.kube.errors import ApiError
from gitopsd.kube.informer import ListWatch, Name, Scope, choose_watch, name_of
from gitopsd.kube.named_informer import NamedInformer

log = structlog.get_logger()

_TIMEOUT = 10.0
_NO_TOKEN = "the Secret {} does not exist, or has no key token"


def _token_in(secret: Json) -> bytes | None:
    encoded = (secret.get("data") or {}).get("token")
    return None if encoded is None else base64.b64decode(encoded)


class Receivers:
    def __init__(self, home: ClusterClient, watch_timeout: float) -> None:
        self._home, self._watch_timeout = home, watch_timeout
        self._specs: Mapping[Key, ReceiverSpec] = {}
        self._generations: Mapping[Key, tuple[str, int]] = {}
        self._is_locked_down = self._is_closed = False
        self._watches: dict[Scope, NamedInformer[bytes]] = {}
        self._secrets: dict[Key, NamedInformer[bytes]] = {}
        """Each Secret that is followed, with its watch."""
        self._lock = threading.Lock()
        self._requests = _Requests(home)
        self._listener: weakref.WeakMethod[Callable[[Key], None]] | None = None

    def on_new_token(self, method: Callable[[Key], None]) -> None:
        """Tells the method of each Receiver whose token changes, for as long as its object lives."""
        self._listener = weakref.WeakMethod(method)

    def reconfigure(self, listing: Listing, flags: Flags) -> None:
        self._is_locked_down = bool(flags.switch("notification-controller", "--no-cross-namespace-refs"))
        entries = ((key, entry) for (kind, key), entry in listing.entries.items() if kind == "Receiver")
        usable = {key: one.declared for key, one in entries if one.document is None and not one.declared.is_deleting}
        generations = {key: (declared.uid, declared.generation) for key, declared in usable.items()}
        if generations == self._generations:
            return
        self._specs = {key: ReceiverSpec.model_validate(declared.spec) for key, declared in usable.items()}
        self._generations = generations
        wanted = {Key(key.namespace, spec.secret_ref.name) for key, spec in self._specs.items()}
        with self._lock:
            for secret in self._secrets.keys() - wanted:
                self._secrets.pop(secret).forget(secret)
            for scope in [scope for scope, watch in self._watches.items() if watch not in self._secrets.values()]:
                self._watches.pop(scope).close()

    def close(self) -> None:
        self._is_closed = True
        for watch in list(self._watches.values()):
            watch.close()

    def path_of(self, receiver: Key) -> str | None:
        """Returns None for an unknown Receiver. Raises NotFoundError if it has no token, or another GitopsdError."""
        if (spec := self._specs.get(receiver)) is None:
            return None
        if (token := self._token(receiver, spec, self._home.ctx.with_timeout(_TIMEOUT))) is None:
            raise NotFoundError(_NO_TOKEN.format(Key(receiver.namespace, spec.secret_ref.name)))
        return webhook_path(receiver, token)

    def at(self, path: str) -> tuple[Key, ReceiverSpec, bytes] | None:
        """Returns the Receiver that has this path, with its token. Once the tokens are known, it sends no request.

        Raises GitopsdError only if the path may be that of a Receiver whose token cannot be read.
        """
        ctx, trouble = self._home.ctx.with_timeout(_TIMEOUT), None
        for key, spec in self._specs.items():
            try:
                token = self._token(key, spec, ctx)
            except GitopsdError as error:
                trouble = error
                continue
            if token is not None and hmac.compare_digest(webhook_path(key, token).encode(), path.encode()):
                return key, spec, token
        if trouble is not None:
            raise trouble
        return None

    def request_reconciles(self, receiver: Key, spec: ReceiverSpec, payload: Json) -> list[str]:
        """Annotates the Receiver's resources. Returns a problem for each entry of `resources` that was not served."""
        try:
            request = cel.as_value(payload) if payload else payload
        except ValueError as error:
            return [f"the filters cannot read the body: {error}"]
        problems = []
        for index, target in enumerate(spec.resources):
            try:
                namespace = target.namespace or receiver.namespace
                if self._is_locked_down and namespace != receiver.namespace:
                    raise ConfigError("cross-namespace references have been blocked", reason=Reason.FORBIDDEN)
                resource, found = self._requests.find(target, namespace)
                for obj in found:
                    if all(_passes(one, obj, request) for one in (spec.resource_filter, target.filter) if one):
                        self._requests.make(resource, obj)
            except GitopsdError as error:
                problems.append(f"spec.resources[{index}]: {error.message}")
        return problems

    def _token(self, receiver: Key, spec: ReceiverSpec, ctx: Context) -> bytes | None:
        secret = Key(receiver.namespace, spec.secret_ref.name)
        watch = self._secrets.get(secret) or self._follow(secret, ctx)
        # While the watch is broken, a token that it knows may have been revoked.
        if not (watch.current and watch.knows(secret)):
            watch.read(secret, ctx)
        return watch.get(secret)

    def _follow(self, secret: Key, ctx: Context) -> NamedInformer[bytes]:
        with self._lock:
            chosen = choose_watch(ListWatch(SECRETS, secret.namespace), self._watches)
            if chosen.scope not in self._watches:
                watch = NamedInformer(self._home.transport, chosen, _token_in, self._secret_changed, metadata_only=True)
                watch.list(ctx)
                self._watches[chosen.scope] = watch
                watch.follow(self._watch_timeout)
            if self._is_closed:
                self.close()
            return self._secrets.setdefault(secret, self._watches[chosen.scope])

    def _secret_changed(self, secret: Name, *_: object) -> None:
        tell = self._listener() if self._listener else None
        for key, spec in self._specs.items():
            if tell is not None and (key.namespace, spec.secret_ref.name) == secret:
                tell(key)


def _passes(expression: str, obj: Json, request: object) -> bool:
    try:
        return cel.evaluate(expression, {"res": obj, "req": request}, bool)
    except ValueError as error:
        raise ConfigError(f"the filter fails on {obj['kind']} {Key(*name_of(obj))}: {error}") from None


class _Requests:
    """Finds and annotates resources. As with pushes, a burst of calls costs each resource one write at either end."""

    def __init__(self, home: ClusterClient) -> None:
        self._home = home
        self._found: dict[tuple[str, str], tuple[float, Resource, list[Json]]] = {}
        self._bursts = Bursts()
        self._put_off: dict[Key, tuple[Resource, Json]] = {}
        self._lock = threading.Lock()
        self._is_waiting = False

    def find(self, target: Target, namespace: str) -> tuple[Resource, list[Json]]:
        """Returns the metadata of the target's resources, as it was at most a few seconds ago."""
        question, now = (target.model_dump_json(), namespace), time.monotonic()
        with self._lock:
            self._found = {asked: answer for asked, answer in self._found.items() if now - answer[0] < QUIET}
            known = self._found.get(question)
        if known is None:
            known = now, *self._read(target, namespace)
            with self._lock:
                self._found[question] = known
        return known[1:]

    def make(self, resource: Resource, obj: Json) -> None:
        key = Key(resource.kind, obj["metadata"]["uid"])
        with self._lock:
            is_due = self._bursts.pushed(key, time.monotonic())
            if not is_due:
                self._put_off[key] = resource, obj
            if not self._is_waiting:
                self._is_waiting = True
                threading.Thread(target=self._end_bursts, name="receivers", daemon=True).start()
        if is_due:
            self._annotate(resource, obj)

    def _read(self, target: Target, namespace: str) -> tuple[Resource, list[Json]]:
        home = self._home.with_timeout(_TIMEOUT)
        if (resource := home.discovery.in_group(home.reader, target.group, target.kind)) is None:
            raise NotFoundError(f"the cluster does not serve the kind {target.kind}")
        if target.name != "*":
            if (obj := home.reader.get(resource, namespace, target.name)) is None:
                raise NotFoundError(f"there is no {target.kind} {namespace}/{target.name}")
            found = [obj["metadata"]]
        elif target.match_labels is None:
            raise ConfigError("the name * needs matchLabels")
        else:
            listed = (one["metadata"] for one in home.reader.items(resource, namespace, metadata_only=True))
            found = [one for one in listed if target.match_labels.items() <= (one.get("labels") or {}).items()]
        for metadata in found:
            metadata.pop("managedFields", None)
        return resource, [{"apiVersion": resource.api_version, "kind": resource.kind, "metadata": one} for one in found]

    def _annotate(self, resource: Resource, obj: Json) -> None:
        home, (namespace, name) = self._home.with_timeout(_TIMEOUT), name_of(obj)
        annotations = {flux.REQUESTED_AT: datetime.now(UTC).isoformat()}
        patch = {"metadata": {"namespace": namespace, "name": name, "annotations": annotations}}
        live: Json | None = obj
        # The deadline ends this loop if other writers keep coming first.
        while live is not None:
            try:
                home.writer.merge(resource, patch, Guard.of(live))
                return
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
            live = home.reader.get(resource, namespace, name)

    def _end_bursts(self) -> None:
        while True:
            with self._lock:
                due = [self._put_off.pop(key) for key in self._bursts.take_due(time.monotonic())]
                next_due = self._bursts.next_due()
                self._is_waiting = next_due is not None
            for resource, obj in due:
                try:
                    self._annotate(resource, obj)
                except GitopsdError as error:
                    log.warning("cannot request a reconcile", kind=resource.kind, error=error.message)
            if next_due is None or self._home.ctx.cancelled.wait(max(next_due - time.monotonic(), 0)):
                return
