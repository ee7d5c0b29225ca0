"""One gitopsd installation on a cluster: its configuration file, its state namespace, its commands and its daemon."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import urllib.error
import urllib.request
from dataclasses import replace

from prometheus_client.parser import text_string_to_metric_families

from gitopsd.config.files import ConfigFiles
from gitopsd.core.spec.settings import Settings
from gitopsd.daemon.daemon import Daemon
from gitopsd.oneshot import commands
from gitopsd.web.models import app_report
from gitopsd.web.server import WebServer
from tests.support.repo import write_files
from tests.support.waiting import eventually


class Report(dict):
    """One App of a JSON report."""

    @property
    def actions(self):
        return {f"{row['kind']}/{row['name']}": row["action"] for row in self["objects"]}

    def row(self, name):
        """Takes NAME or KIND/NAME."""
        [row] = [row for row in self["objects"] if name in (row["name"], f"{row['kind']}/{row['name']}")]
        return row

    def ok(self):
        __tracebackhide__ = True
        assert self["ready"], f"{self['reason']}: {self['message']}"
        return self


class Installation:
    """Starts with the Source `fleet` for `repo`, and the App `web` for its root, deploying to `namespace`."""

    def __init__(self, directory, kubeconfig, repo, namespace):
        self.directory, self.kubeconfig, self.repo, self.namespace = directory, kubeconfig, repo, namespace
        self.state_namespace = f"state-{secrets.token_hex(5)}"
        self.config = directory / "gitopsd.yaml"
        self.program = [sys.executable, "-m", "gitopsd"]  # How a real process is started.
        self.sources = {"fleet": {"url": repo.url, "interval": "1h"}}
        self.apps = {}
        self.running = contextlib.ExitStack()
        self.app("web")

    def app(self, name="web", **spec):
        """Adds or replaces an App."""
        self.apps[name] = {"sourceRef": {"name": "fleet"}, "defaultNamespace": self.namespace, **spec}
        self.save()

    def source(self, name="fleet", **spec):
        self.sources[name] = {"url": self.repo.url, "interval": "1h", **spec}
        self.save()

    def remove(self, *apps):
        for name in apps:
            del self.apps[name]
        self.save()

    def save(self):
        documents = [
            {"apiVersion": "gitopsd.dev/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
            for kind, specs in (("Source", self.sources), ("App", self.apps))
            for name, spec in specs.items()
        ]
        write_files(self.directory, {"next.yaml": documents})
        (self.directory / "next.yaml").replace(self.config)

    def settings(self, **changes):
        return replace(Settings(self.state_namespace, self.directory / "cache", str(self.kubeconfig)), **changes)

    def loader(self):
        return ConfigFiles([self.config], self.state_namespace)

    def sync(self, *names, **options):
        """In this process. One Report, or a dict of them by name where several Apps ran."""
        return self._once(commands.sync, names, options)

    def plan(self, *names, **options):
        return self._once(commands.plan, names, options)

    def deploy(self, *manifests, **options):
        """Commits these as the whole of `manifests.yaml`, and syncs."""
        self.repo.commit({"manifests.yaml": list(manifests)})
        return self.sync(**options)

    def _once(self, command, names, options):
        configuration = self.loader().load()
        apps = [configuration.app_named(name) for name in names] or list(configuration.apps.values())
        statuses = command(self.settings(), configuration, apps, manual=bool(names), **options)
        reports = {status.app.name: Report(json.loads(json.dumps(app_report(status)))) for status in statuses}
        return reports if len(reports) != 1 else next(iter(reports.values()))

    def argv(self, *arguments):
        """A command line for a real process."""
        shared = {"config": self.config, "kubeconfig": self.kubeconfig, "state-namespace": self.state_namespace}
        flags = [f"--{name}={value}" for name, value in (shared | {"cache-dir": self.directory / "cache"}).items()]
        return [*self.program, *map(str, arguments), *flags]

    def command(self, *arguments):
        return subprocess.run(self.argv(*arguments), capture_output=True, text=True, timeout=300)

    def daemon(self, advertise=None, **settings):
        """In this process, until the test ends or `stop()`. Takes fields of Settings, such as `removal_grace=0.2`.

        It takes no Lease unless asked to, so that a quiet daemon sends no request at all.
        """
        daemon = Daemon(self.settings(**{"leader_election": False, **settings}), self.loader())
        server, stack = WebServer(daemon, "127.0.0.1:0", None), self.running.enter_context(contextlib.ExitStack())
        server.start()
        stack.callback(server.stop)
        daemon.start(server.advertised if advertise is None else advertise)
        stack.callback(daemon.stop)
        return Api(server.address, self.state_namespace, stack.close)

    def daemon_process(self, *arguments, **variables):
        """A real `gitopsd run`. The Api has `process`, and `log()` for its parsed lines."""
        path = self.directory / f"daemon-{secrets.token_hex(3)}.log"
        with path.open("wb") as output:
            argv = self.argv("run", "--listen=127.0.0.1:0", *arguments)
            process = subprocess.Popen(argv, stderr=output, env=os.environ | variables)

        def log():
            return [json.loads(line) for line in path.read_text().split("\n")[:-1]]

        def stop():
            process.kill()
            process.wait()

        self.running.callback(stop)
        address = eventually(lambda: process.poll() or next((e["address"] for e in log() if "address" in e), None), 60)
        assert process.poll() is None, path.read_text()
        api = Api(address, self.state_namespace, stop)
        api.process, api.log = process, log
        return api


class Api:
    def __init__(self, address, state_namespace, stop):
        self.url = address if "://" in address else f"http://{address}"
        self.stop, self._state_namespace = stop, state_namespace

    def request(self, method, path):
        """The status, and the body: parsed if it is JSON."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            reply = opener.open(urllib.request.Request(self.url + path, method=method), timeout=300)
        except urllib.error.HTTPError as refusal:
            reply = refusal
        with reply:
            text = reply.read().decode()
            return reply.status, json.loads(text) if "json" in reply.headers["Content-Type"] else text

    def sync(self, app=None):
        """Triggers and waits. One Report, or a dict of them by name."""
        status, body = self.request("POST", "/api/v1/sync?wait=true&timeout=2m" + (f"&app={app}" if app else ""))
        assert status in (200, 409), body
        reports = {report["name"]: Report(report) for report in body["apps"]}
        return reports if len(reports) != 1 else next(iter(reports.values()))

    def path_of(self, app="web"):
        return f"/api/v1/apps/{self._state_namespace}/{app}"

    def app(self, name="web"):
        status, body = self.request("GET", self.path_of(name))
        assert status == 200, body
        return Report(body)

    def ready(self, name="web", revision=None):
        """Waits until the App is ready, at that commit if one is given."""

        def report():
            found = self.app(name).ok()
            assert revision in (None, found["revision"])
            return found

        return eventually(report, 60)

    def removed(self):
        return {app["name"]: app for app in self.request("GET", "/api/v1/apps")[1]["removed"]}

    def metric(self, sample_name, **labels):
        """The sum of the matching samples, or None if there is none."""
        families = text_string_to_metric_families(self.request("GET", "/metrics")[1])
        samples = [sample for family in families for sample in family.samples if sample.name == sample_name]
        values = [sample.value for sample in samples if labels.items() <= sample.labels.items()]
        return sum(values) if values else None
