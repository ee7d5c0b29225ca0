"""dependsOn, with the order that Flux got from one object applying another."""

from collections.abc import Iterator, Mapping

from gitopsd.config.explain import shown
from gitopsd.importers.flux.app_fields import reference_to
from gitopsd.importers.flux.installation import FluxInstallation, key_in
from gitopsd.importers.flux.kustomizations import is_awaited_app
from gitopsd.importers.input_object import InputObject
from gitopsd.importers.result import OutputDocument


class Ordering:
    def __init__(self, installation: FluxInstallation, apps: Mapping[InputObject, OutputDocument]) -> None:
        self._installation, self._apps = installation, apps
        self._needs: dict[InputObject, list[InputObject]] = {one: [] for one in apps}
        self._children: dict[InputObject | None, list[InputObject]] = {}
        for one in apps:
            self._children.setdefault(installation.parent_of(one), []).append(one)

    def write(self) -> None:
        for one in self._apps:
            self._read_depends_on(one)
        stated = {one: list(needs) for one, needs in self._needs.items()}
        awaited = {one: list(self._awaited_by(one)) for one in self._apps}
        for one, draft in self._apps.items():
            # It came to exist only once the dependencies of whatever applies it were ready.
            wanted = [need for owner in (one, *self._installation.ancestors_of(one)) for need in stated.get(owner, ())]
            for need in wanted:
                self._add(one, need)
                wanted += [inner for inner in awaited[need] if inner not in wanted]
            keys = sorted(self._apps[need].key for need in self._needs[one])
            draft.spec["dependsOn"] = [reference_to(key, draft.key.namespace) for key in keys]

    def _read_depends_on(self, one: InputObject) -> None:
        for reference in one.spec.children("dependsOn"):
            key = key_in(reference, one.namespace)
            need = self._installation.find(one.kind, key)
            if need is None or need not in self._apps:
                reference.lose("name", f"the {one.kind} {shown(str(key))} is not imported, so it is not waited for")
            elif not self._add(one, need):
                reference.lose("name", "it would close a cycle")

    def _awaited_by(self, one: InputObject) -> Iterator[InputObject]:
        """The Apps whose readiness was part of this one's."""
        if one.kind != "Kustomization" or "kubeConfig" in one.spec:
            return
        if one.spec.flag("wait"):
            yield from self._children.get(one, ())
            return
        for check in one.spec.children("healthChecks"):
            if is_awaited_app(check.raw):
                found = self._installation.find(check.text("kind"), key_in(check, one.namespace))
                if found is not None and found in self._apps:
                    yield found
                else:
                    check.lose("name", "this Flux object does not become an App, so it is not waited for")

    def _add(self, one: InputObject, need: InputObject) -> bool:
        reached, queue = {need}, [need]
        for step in queue:
            queue += [further for further in self._needs[step] if further not in reached]
            reached.update(self._needs[step])
        if one not in reached and need not in self._needs[one]:
            self._needs[one].append(need)
        return one not in reached
