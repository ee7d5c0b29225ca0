"""An App's `helm`: the release's name, its values and its lifecycle."""

import hashlib
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from gitopsd.core.objects.helm import Operation
from gitopsd.core.spec.building import PatchTarget
from gitopsd.core.spec.chart import ChartRepository, ChartSpec, check_chart_repository, place_of
from gitopsd.core.spec.common import (
    Count,
    Model,
    Name,
    NamespaceName,
    ObjectName,
    Seconds,
)
from gitopsd.core.spec.helm_release import CrdPolicy, HookFilter, Install, PostRenderer, Rollback, Uninstall, Upgrade
from gitopsd.core.syntax import go_regex
from gitopsd.core.syntax.helm_set_path import parse_value_path
from gitopsd.core.syntax.label_selector import check_selector

LONGEST_RELEASE_NAME = 53


def _target_path(text: str) -> str:
    parse_value_path(text)
    return text


def _release_name(text: str) -> str:
    if len(text) > LONGEST_RELEASE_NAME:
        raise ValueError(f"a release's name has at most {LONGEST_RELEASE_NAME} characters")
    return text


def _usable_target(target: PatchTarget) -> PatchTarget:
    for pattern in filter(None, (target.group, target.version, target.kind, target.namespace, target.name)):
        go_regex.compiled(pattern)
    for selector in filter(None, (target.label_selector, target.annotation_selector)):
        check_selector(selector)
    return target


class ValuesReference(Model):
    kind: Literal["ConfigMap", "Secret"]
    name: ObjectName
    values_key: str = "values.yaml"
    target_path: Annotated[str, AfterValidator(_target_path)] | None = None
    """The key holds one value, which goes to this path, as with `helm --set`."""
    optional: bool = False
    """Go on if the object or the key is missing."""
    literal: bool = False
    """With targetPath: the value is text, whatever it looks like."""


class Helm(Model):
    release_name: Annotated[Name, AfterValidator(_release_name)] | None = None
    """Default: the App's name."""
    values_files: tuple[str, ...] = ()
    """Relative to the App's path. In an App with no sourceRef, files of the chart."""
    ignore_missing_values_files: bool = False
    """Pass over those of valuesFiles that do not exist."""
    values: dict[str, Any] = Field(default={}, repr=False)
    """Win over valuesFrom, which wins over valuesFiles."""
    values_from: tuple[ValuesReference, ...] = ()
    values_merging: Literal["layered", "flux"] = "layered"
    """With `flux`, a targetPath reaches into the inline values, and its value is read wholly as by `helm --set`."""
    post_renderers: tuple[PostRenderer, ...] = ()
    """Edits to what the templates render, one after the other. They leave crds/ alone."""
    post_render_strategy: Literal["combined", "separate", "nohooks"] = "combined"
    """Whether postRenderers get the hooks with the other objects, in a run of their own, or not at all."""
    skip_crds: bool = False
    """Leave out the chart's crds/ directories."""
    disable_hooks: bool = False
    """Run none of the chart's hooks, other than its tests."""
    chart: ChartSpec | None = None
    """A chart from elsewhere."""
    repositories: tuple[ChartRepository, ...] = ()
    """Where dependencies and a kustomization's helmCharts may be fetched from, and with which login."""

    lifecycle: Literal["template", "release"] = "template"
    """Whether the chart means what it means to `helm template`, or to `helm upgrade --install`."""
    test: bool = False
    """With release: run the chart's tests after each install and upgrade."""
    test_filters: tuple[HookFilter, ...] = ()
    """With release: the tests to leave out and, if any entry is not an exclusion, the only ones to run."""
    test_timeout: Seconds | None = None
    """With release: how long each test is waited for. Default: the App's timeout."""
    drift_detection: Literal["enabled", "warn", "disabled"] | None = None
    """With release: whether drift is repaired, noted or left until the next upgrade, as in Flux."""
    drift_exclusions: tuple[Annotated[PatchTarget, AfterValidator(_usable_target)], ...] = ()
    """With driftDetection: the objects whose drift is left until the next upgrade."""
    force_at: str = ""
    """With release: a new text here makes an upgrade, although nothing else has changed."""
    reset_at: str = Field(default="", exclude=True)  # It has no part in what is built.
    """With release: any change of this text gives a revision that has failed all of its tries again."""
    storage_namespace: NamespaceName | None = None
    """With release: where Helm's records are kept. Default: the release's namespace."""
    max_history: Count = 5
    """With release: how many of those records are kept. 0 keeps all."""
    install: Install = Install()
    """With release: CRDs, hooks and failures of a first install."""
    upgrade: Upgrade = Upgrade()
    """With release: the same for an upgrade."""
    rollback: Rollback = Rollback()
    """With release: the hooks and waits of a rollback."""
    uninstall: Uninstall = Uninstall()
    """With release: the hooks and records of an uninstall."""

    def repository_of(self, repo: str, name: str) -> ChartRepository | None:
        """Returns the entry of `repositories` with the longest URL that covers this chart, by whole path segments."""
        try:
            url = check_chart_repository(repo)
        except ValueError:
            return None
        # In a registry, a chart's name is the end of its path.
        wanted = place_of(f"{url}/{name}" if url.startswith("oci://") else url)
        listed = {place_of(repository.url): repository for repository in self.repositories}
        return next((listed[wanted[:end]] for end in range(len(wanted), 0, -1) if wanted[:end] in listed), None)

    @field_validator("repositories")
    @classmethod
    def _lists_each_once(cls, repositories: tuple[ChartRepository, ...]) -> tuple[ChartRepository, ...]:
        if len({place_of(repository.url) for repository in repositories}) < len(repositories):
            raise ValueError("a repository is listed twice")
        return repositories

    @model_validator(mode="after")
    def _needs_a_release(self) -> Self:
        for name in () if self.lifecycle == "release" else _RELEASE_FIELDS:
            field = Helm.model_fields[name]
            if getattr(self, name) != field.default:
                raise ValueError(f"{field.alias} needs `lifecycle: release`")
        return self

    def release_name_for(self, app: str) -> str:
        """An App's name can be too long for a release, and is then shortened as Flux does it."""
        name = self.release_name or app
        if len(name) <= LONGEST_RELEASE_NAME:
            return name
        return f"{name[:40].rstrip('.')}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"

    @property
    def operations_with_hooks(self) -> set[Operation]:
        disabled = {
            Operation.INSTALL: self.install.disable_hooks,
            Operation.UPGRADE: self.upgrade.disable_hooks,
            Operation.ROLLBACK: self.rollback.disable_hooks,
            Operation.UNINSTALL: self.uninstall.disable_hooks,
        }
        return {operation for operation, is_disabled in disabled.items() if not (is_disabled or self.disable_hooks)}

    def install_or_upgrade(self, *, is_install: bool) -> Install | Upgrade:
        return self.install if is_install else self.upgrade

    def settings_of(self, operation: Operation) -> Install | Upgrade | Rollback:
        if operation is Operation.ROLLBACK:
            return self.rollback
        return self.install_or_upgrade(is_install=operation is Operation.INSTALL)

    def timeout_of(self, operation: Operation, *, is_testing: bool) -> float | None:
        """Returns None if the App's own timeout counts."""
        if is_testing:
            return self.test_timeout
        return self.uninstall.timeout if operation is Operation.UNINSTALL else self.settings_of(operation).timeout

    def runs_test(self, name: str) -> bool:
        only = {one.name for one in self.test_filters if not one.exclude}
        is_excluded = any(one.exclude and one.name == name for one in self.test_filters)
        return self.test and not is_excluded and (name in only or not only)

    def crd_policy(self, *, is_install: bool) -> CrdPolicy:
        return "Skip" if self.skip_crds else self.install_or_upgrade(is_install=is_install).crds


_RELEASE_FIELDS = (
    *("test", "test_filters", "test_timeout", "drift_detection", "drift_exclusions", "force_at", "reset_at"),
    *("storage_namespace", "max_history", "install", "upgrade", "rollback", "uninstall"),
)
