"""Builds share a budget of memory, and each has a cap. The budget's rules come first, and then the real programs."""

import contextlib
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gitopsd.build import container, memory
from gitopsd.build.memory import BuildMemory, Deferred, OverCapError
from gitopsd.build.programs import run_program
from gitopsd.build.recipe import Budget
from gitopsd.core.errors import StoppedError
from gitopsd.core.limits import MIB
from gitopsd.core.reason import Reason
from gitopsd.source.local import LocalArtifact
from tests.build.support import app, build, config_map
from tests.support.repo import write_files
from tests.support.sops import AgeKey
from tests.support.waiting import eventually

PATIENCE = 60


class Builds:
    """Builds that use so many MiB of a budget of 800, each until it is told to end. Small ones use up to 100."""

    def __init__(self, threads):
        self.budget = BuildMemory(800 * MIB)
        self.running, self.waiting, self.ends = set(), set(), {}
        self._threads = threads

    def start(self, name, size):
        """Returns whether it was admitted at once."""
        self.ends[name] = threading.Event()

        def hold(reservation):
            reservation.expect(size * MIB)
            self.running.add(name)
            assert self.ends[name].wait(PATIENCE)
            self.running.remove(name)

        def seconds_left():
            self.waiting.add(name)
            return PATIENCE

        self._threads.submit(self.budget.run, name, hold, seconds_left)
        eventually(lambda: name in self.running | self.waiting)
        return name not in self.waiting

    def end(self, name, *, leaving):
        self.ends[name].set()
        eventually(lambda: self.running == leaving)

    def attempt(self, name, size, woken):
        """Returns whether the build ran, or else was deferred."""
        try:
            with self.budget.deferring(name, lambda: woken.append(name)):
                self.budget.run(name, lambda reservation: reservation.expect(size * MIB), lambda: PATIENCE)
        except Deferred:
            return False
        return True


@pytest.fixture
def builds():
    with ThreadPoolExecutor(16) as threads:
        yield (builds := Builds(threads))
        for end in builds.ends.values():
            end.set()


def test_large_builds_take_turns_and_small_ones_pass_them(builds):
    assert builds.start("first", 400)
    assert not builds.start("second", 600)
    assert not builds.start("third", 150), "it would fit, but must not overtake"
    assert builds.start("small", 100) and builds.start("tiny", 5)
    builds.end("first", leaving={"second", "small", "tiny"})
    builds.end("second", leaving={"third", "small", "tiny"})


def test_a_stream_of_small_builds_does_not_starve_a_large_one(builds):
    assert all(builds.start(name, 100) for name in "abcd")
    assert not builds.start("large", 600)
    assert not builds.start("late", 100)
    builds.end("a", leaving={"b", "c", "d"})
    builds.end("b", leaving={"c", "d", "large"})
    builds.end("c", leaving={"d", "large", "late"})


def test_builds_that_outgrow_each_other_start_over_and_all_end():
    budget, used, peaks = BuildMemory(800 * MIB), {}, []
    together = threading.Barrier(6)

    def grow(name, reservation):
        if name not in used:
            together.wait(PATIENCE)
        try:
            for size in range(1, 500):
                reservation.use(size * MIB, name)
                used[name] = size
                peaks.append(sum(used.copy().values()))
                threading.Event().wait(0.0001)  # Lets the others grow too.
        finally:
            used[name] = 0
        return name

    with ThreadPoolExecutor(6) as threads:
        ended = threads.map(lambda name: budget.run(name, lambda own: grow(name, own), lambda: PATIENCE), "abcdef")
        assert "".join(ended) == "abcdef"
    assert max(peaks) <= 800


def test_a_build_that_stops_waiting_leaves_the_line(builds):
    def stop():
        raise StoppedError("out of time")

    assert builds.start("first", 400)
    with pytest.raises(StoppedError):
        builds.budget.run("second", lambda reservation: reservation.expect(600 * MIB), stop)
    assert builds.start("third", 150)


def test_a_deferred_build_keeps_its_place_and_is_woken_at_its_turn(builds):
    woken = []
    assert builds.start("first", 600)
    assert not builds.attempt("second", 600, woken) and not builds.attempt("third", 600, woken)
    assert not builds.attempt("second", 600, woken)
    builds.end("first", leaving=set())
    eventually(lambda: woken == ["second"])
    assert not builds.attempt("third", 600, woken)
    assert builds.attempt("second", 600, woken)
    assert woken[1:] == ["third"] and builds.attempt("third", 600, woken)


@pytest.mark.parametrize("defers", [True, False], ids=["another App's reconcile", "a plan"])
def test_whoever_builds_an_app_takes_the_memory_that_is_kept_for_it(builds, defers):
    woken = []
    assert builds.start("first", 600)
    assert not builds.attempt("second", 600, woken)
    builds.end("first", leaving=set())
    eventually(lambda: woken)
    with builds.budget.deferring("other", lambda: None) if defers else contextlib.nullcontext():
        assert builds.budget.run("second", lambda reservation: reservation.size, pytest.fail) >= 600 * MIB


@pytest.mark.parametrize("comes_back", [True, False])
def test_memory_that_a_deferred_build_does_not_take_is_passed_on(builds, monkeypatch, comes_back):
    woken = []
    if not comes_back:
        monkeypatch.setattr(memory, "_KEPT_FOR", 0.01)
    assert builds.start("first", 600)
    assert not builds.attempt("removed", 600, woken) and not builds.attempt("next", 600, woken)
    builds.end("first", leaving=set())
    eventually(lambda: "removed" in woken)
    if comes_back:
        with builds.budget.deferring("removed", lambda: None):
            pass
    eventually(lambda: "next" in woken, 30)


@pytest.mark.parametrize(
    ("membership", "files", "limit"),
    [
        ("0::/", {"memory.max": "1000\n"}, 1000),
        ("0::/", {"memory.max": "max\n"}, container.UNLIMITED),
        ("0::/pod/ours", {"pod/ours/memory.max": "max\n", "pod/memory.max": "700\n", "other/memory.max": "1"}, 700),
        ("4:memory:/pod/ours\n1:cpu:/\n0::/", {"memory/memory.limit_in_bytes": "900\n"}, 900),
        ("0::/", {}, container.UNLIMITED),
    ],
)
def test_the_limit_is_found_in_either_version_of_cgroups(tmp_path, membership, files, limit):
    write_files(tmp_path / "sys/fs/cgroup", files)
    write_files(tmp_path, {"proc/self/cgroup": f"{membership}\n"})
    assert container.memory_limit(tmp_path) == limit


@pytest.mark.parametrize(("budget", "limit", "cap"), [(None, 1024, 384), (None, 2**30, 4096), (200, 1024, 150)])
def test_the_cap_follows_the_operator_or_the_container_or_the_machine(monkeypatch, budget, limit, cap):
    monkeypatch.setattr(container, "memory_limit", lambda: limit * MIB)
    monkeypatch.setattr(container, "machine_memory", lambda: 8192 * MIB)
    assert BuildMemory.of_this_process(budget and budget * MIB).cap == cap * MIB


def over_the_cap(checkout, mebibytes=64, **spec):
    with pytest.raises(OverCapError) as caught:
        build(app(**spec), LocalArtifact(checkout.path), memory=mebibytes * MIB)
    assert caught.value.reason is Reason.LIMIT_EXCEEDED
    return caught.value.message


def test_the_processes_of_a_program_are_capped_together(tmp_path):
    script = "import os, signal; os.fork(); os.fork(); data = b'x' * (30 << 20); signal.pause()"

    def run(reservation):
        run_program([sys.executable, "-c", script], "plugin", Budget(PATIENCE, reservation), env={})

    with pytest.raises(OverCapError, match=r"plugin: python\S* needs more memory than the limit of 96 MiB"):
        BuildMemory(128 * MIB).run("app", run, lambda: PATIENCE)


@pytest.mark.parametrize(
    "template",
    [
        '{{ $all := list }}{{ range until 2000 }}{{ $all = append $all (repeat 1000000 "x") }}{{ end }}',
        '{{ repeat 2000000000 "x" | len }}',
    ],
    ids=["gradually", "at once"],
)
def test_helm_is_capped(checkout, tools, template):
    tools.need("helm")
    checkout.write({"app/Chart.yaml": "{apiVersion: v2, name: a, version: 1.0.0}", "app/templates/a.yaml": template})
    assert over_the_cap(checkout) == (
        "app: helm needs more memory than the limit of 48 MiB for one build; split the App, or raise --build-memory"
    )


def test_kustomize_is_capped_however_small_its_files_are(checkout, tools):
    tools.need("kustomize")
    files = {"0/kustomization.yaml": "resources: [a.yaml]", "0/a.yaml": config_map("a", "x" * 1_000_000)}
    for level in range(1, 9):
        files |= {
            f"{level}{side}/kustomization.yaml": f"{{resources: [../{level - 1}], namePrefix: {side}}}" for side in "ab"
        }
        files[f"{level}/kustomization.yaml"] = f"resources: [../{level}a, ../{level}b]"
    checkout.write(files | {"app/kustomization.yaml": "resources: [../8]"})
    assert over_the_cap(checkout).startswith("app/kustomization.yaml: kustomize needs more memory")


@pytest.mark.parametrize("name", ["a.yaml", "a.json"])
def test_our_own_parsing_is_stopped_midway(checkout, name):
    values = f'"items": [{"{}," * 300_000} {{}}]'
    # The mistake at the end is never reached.
    checkout.write({f"app/{name}": f"{{{values}, ]" if name.endswith("json") else f"{values}\n]"})
    assert over_the_cap(checkout, 16).startswith(f"app/{name}: the build needs more memory than the limit of 12 MiB")


def test_an_estimate_above_the_cap_fails_nothing(checkout, tools):
    tools.need("kustomize")
    comments = f"# {'x' * 100}\n" * 40_000
    checkout.write({"app/kustomization.yaml": "resources: [a.yaml]", "app/a.yaml": config_map("a") + comments})
    assert len(build(app(), LocalArtifact(checkout.path), memory=140 * MIB).manifests) == 1


def test_sops_is_capped(checkout, tools, tmp_path, monkeypatch):
    key = AgeKey(tools, tmp_path)
    monkeypatch.setenv("SOPS_AGE_KEY", key.private)
    checkout.write({"app/a.yaml": key.encrypt("a.yaml", config_map("a", "x" * 2_000_000))})
    message = over_the_cap(checkout, 20, decryption={"provider": "sops"})
    assert message.startswith("app/a.yaml:1: ") and "sops needs more memory" in message


def test_a_scan_reads_no_more_than_one_object_may_hold(checkout):
    aliases = f"{{a: &a [{'1,' * 1000}], b: [{'*a,' * 600}]}}"
    assert "limit of 500,000 keys" in checkout.write({"app/kustomization.yaml": aliases}).error()
