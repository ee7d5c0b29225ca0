import http.client
import json
import queue
import threading
from concurrent.futures import Future
from dataclasses import dataclass

import pytest
from pydantic import TypeAdapter

from gitopsd.core.errors import NotFoundError
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.inventory.history import Pin, Revision
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.reason import Reason
from gitopsd.core.status import Action, AppStatus, Change, ChangeSetEntry, ForeignField, PlanChangedError, RemovedApp
from gitopsd.daemon.fleet_state import DaemonState
from gitopsd.web.server import WebServer


class SmallBackend:
    """One ready App and one failed. Passes end, and plans return, when a test says so."""

    def __init__(self):
        row = ChangeSetEntry(
            ObjectId("", "ConfigMap", "web", "settings"),
            "v1",
            Action.CONFIGURED,
            changes=(Change(".data.level", "info", "warn"),),
            stripped=(ForeignField("kubectl-edit", ".data.debug", "on", "added by hand"),),
            drifted=True,
            contested=True,
            unverified=True,
            hook="PreSync",
        )
        self.web = AppStatus(Key("ops", "web"), "a" * 40, ready=True, reason=Reason.SYNCED, objects=(row,))
        self.db = AppStatus(Key("ops", "db"), reason=Reason.BUILD_FAILED, failed=True)
        self.liveness = self.readiness = self.plan_error = None
        self.passes_end = True
        self.triggers, self.plans = queue.Queue(), queue.Queue()
        self.pushes, self.actors, self.done = [], [], []
        self.plans_return = threading.Event()
        self.plans_return.set()

    def liveness_problem(self):
        return self.liveness

    def readiness_problem(self):
        return self.readiness

    def metrics(self):
        return b"gitopsd_queue_depth 0\n"

    def leader_address(self):
        return None

    def statuses(self, apps=None, show_waits=True):
        known = {status.app: status for status in (self.web, self.db)}
        if set(apps or ()) - set(known):
            raise NotFoundError("no such App")
        return [known[key] for key in (known if apps is None else apps)]

    def removed_apps(self):
        return [RemovedApp(Key("ops", "old"), 3, "left running")]

    def expansions(self):
        return []

    def apps_of_trigger(self, app, source):
        return [status.app for status in self.statuses([Key("ops", app.removeprefix("ops/"))] if app else None)]

    def trigger(self, principal, app, source):
        self.actors.append(principal.name)
        keys = self.apps_of_trigger(app, source)
        future = Future()
        if self.passes_end:
            future.set_result(None)
        self.triggers.put((app, source, future))
        return keys, future

    def handle_push(self, push):
        self.pushes.append(push)
        return [Key("ops", "fleet")]

    def plan(self, principal, app, subject):
        self.actors.append(principal.name)
        self.plans.put(subject)
        self.plans_return.wait()
        if self.plan_error:
            raise self.plan_error
        return self.statuses([app])[0]

    def _act(self, principal, app, plan_id, *action):
        self.actors.append(principal.name)
        [plan] = [self.web] if app == Key("ops", "old") else self.statuses([app])
        if plan_id not in (None, plan.plan_id):
            raise PlanChangedError(plan)
        self.done.append((*action, plan_id))
        return plan

    def sync_plan(self, principal, app, plan_id):
        self._act(principal, *self.apps_of_trigger(app, None), plan_id, "sync")
        return self.trigger(principal, app, None)

    def approve(self, principal, app, digest, plan_id):
        self._act(principal, app, plan_id, "approve")
        return [ObjectId("", "Namespace", "", "legacy")]

    def decline(self, principal, app, names, plan_id):
        self._act(principal, app, plan_id, "decline", *names)
        return [ObjectId("", "Namespace", "", "legacy")]

    def rotate(self, principal, app, name):
        self._act(principal, app, None, "rotate", name)
        return ObjectId("", "Secret", "web", "db")

    def fleet_state(self):
        return DaemonState(Configuration({}, {}), [self.web.message * 1000], None)

    def history(self, app):
        return [revision(1)], Pin(to=revision(1), since=0)

    def suspend(self, principal, app, reason, seconds):
        self.actors.append(principal.name)
        return self.statuses([app])[0]

    def resume(self, principal, app, plan_id):
        return self._act(principal, app, plan_id, "resume")

    def roll_back(self, principal, app, to, plan_id):
        self._act(principal, app, plan_id, "rollback")
        return revision(to or 1)


def revision(number):
    return Revision(id=number, commit="a" * 40, changes=("created ConfigMap/web/settings",), changed=1)


def through(model, text):
    """Validates JSON text against a model, and returns the part of it that the model describes."""
    adapter = TypeAdapter(model)
    return _without_defaults(
        adapter.dump_python(adapter.validate_json(text, strict=True), mode="json"), json.loads(text)
    )


def _without_defaults(validated, sent):
    if isinstance(validated, dict):
        return {key: _without_defaults(value, sent[key]) for key, value in validated.items() if key in sent}
    if isinstance(validated, list):
        return [_without_defaults(*pair) for pair in zip(validated, sent, strict=True)]
    return validated


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Client:
    def __init__(self, server):
        self.server = server
        self.connections = []

    def send(self, method, path, headers=None, body=None):
        connection = http.client.HTTPConnection(self.server.address, timeout=30)
        self.connections.append(connection)
        connection.request(method, path, body, headers or {})
        return connection

    def receive(self, connection):
        response = connection.getresponse()
        reply = Reply(response.status, response.headers, response.read())
        connection.close()
        return reply

    def __call__(self, method, path, headers=None, body=None):
        return self.receive(self.send(method, path, headers, body))


@pytest.fixture
def backend():
    backend = SmallBackend()
    yield backend
    backend.plans_return.set()


@pytest.fixture
def serve(backend):
    clients = []

    def start(token_file=None, secret_file=None, **options):
        clients.append(Client(WebServer(backend, "127.0.0.1:0", token_file, secret_file, **options)))
        clients[-1].server.start()
        return clients[-1]

    yield start
    for client in clients:
        for connection in client.connections:
            connection.close()
        client.server.stop()


@pytest.fixture
def call(serve):
    return serve()
