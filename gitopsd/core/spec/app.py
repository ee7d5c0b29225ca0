"""The App document."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.spec.access import OWN, Access
from gitopsd.core.spec.building import (
    CommonMetadata,
    Decryption,
    Image,
    Kustomize,
    Patch,
    PostBuild,
    RepositoryPath,
)
from gitopsd.core.spec.chart import ChartSpec
from gitopsd.core.spec.common import (
    Count,
    Document,
    Model,
    NamespaceName,
    ObjectName,
    Percentage,
    Reference,
    Seconds,
    duration,
)
from gitopsd.core.spec.helm import Helm
from gitopsd.core.spec.source import NO_SOURCE
from gitopsd.core.syntax import go_regex
from gitopsd.core.syntax.cel import check_expression
from gitopsd.core.syntax.cron import check_schedule, check_time_zone
from gitopsd.core.syntax.label_selector import check_selector
from gitopsd.core.syntax.pointer import parse_pointer

Expression = Annotated[str, AfterValidator(check_expression)]


class Dependency(Reference):
    ready_expr: Expression | None = None
    """A CEL expression over `self` and `dep`. It decides in place of the usual check."""
    also_ready: bool = False
    """The usual check must pass as well as readyExpr."""


class HealthCheck(Model):
    api_version: str | None = None
    kind: str
    name: str
    namespace: NamespaceName | None = None
    """Default: where the App's objects go."""


class HealthCheckExpr(Model):
    """CEL expressions over an object of this kind."""

    api_version: str
    kind: str = ""
    """Default: every kind of the group that has no expressions of its own."""
    current: Expression
    in_progress: Expression | None = None
    failed: Expression | None = None


class Window(Model):
    kind: Literal["allow", "deny"]
    schedule: Annotated[str, AfterValidator(check_schedule)]
    """When it opens, as in a crontab."""
    duration: Seconds
    time_zone: Annotated[str, AfterValidator(check_time_zone)] = "UTC"


PROTECTED_KINDS = ("Namespace", "CustomResourceDefinition", "PersistentVolume", "PersistentVolumeClaim")


def _glob(text: str) -> str:
    if not text.strip():
        raise ValueError("a name or glob cannot be empty")
    if re.search(r"[\[\]]", re.sub(r"\[!?[^\[\]!][^\[\]]*\]", "", text)):
        raise ValueError(f"the glob {text!r} has an unbalanced or empty [...]")
    return text


def _pointer(text: str) -> str:
    pointer = parse_pointer(text)
    in_metadata = pointer[0] == "metadata" and pointer[1:2] not in (("labels",), ("annotations",), ("finalizers",))
    if pointer[0] in ("apiVersion", "kind", "*") or in_metadata:
        raise ValueError(f"{text!r} covers the object's identity; point at a label, an annotation or a field")
    return text


def _kind(text: str) -> str:
    # `namespaces` or `pvc` would match nothing, and so protect nothing.
    if not re.fullmatch(r"[A-Z][A-Za-z0-9]*", text):
        raise ValueError("write the kind as manifests do, like PersistentVolumeClaim")
    return text


Kind = Annotated[str, AfterValidator(_kind)]
Glob = Annotated[str, AfterValidator(_glob)]
Selector = Annotated[str, AfterValidator(check_selector)]
PointerText = Annotated[str, AfterValidator(_pointer)]


class Directory(Model):
    """Which files of a plain directory are read. Globs see the path below the App's, and `*` matches slashes too."""

    recurse: bool = True
    """Read subdirectories too."""
    include: tuple[Glob, ...] = ()
    """Read only files that match one of these."""
    exclude: tuple[Glob, ...] = ()
    """Wins over include."""


class FieldManagers(Model):
    mode: Literal["denylist", "allowlist", "report"] = "denylist"
    """Whose undeclared fields are stripped: hand tools', every unknown client-side manager's, or nobody's."""
    allow: tuple[Glob, ...] = ()
    """Managers that are never stripped. Wins over everything."""
    deny: tuple[Glob, ...] = ()
    """Managers to strip besides the built-in hand tools."""


class ObjectSelector(Model):
    """Selects objects. Each field is an exact value or a glob; one left out matches everything."""

    group: str | None = None
    version: Glob | None = None
    kind: Glob | None = None
    namespace: Glob | None = None
    name: Glob | None = None
    label_selector: Selector | None = None
    """As for kubectl's -l, over the labels in the manifest."""
    annotation_selector: Selector | None = None
    regex: bool = False
    """The group, version, kind, namespace and name are regular expressions, each for the whole value."""

    @model_validator(mode="after")
    def _has_valid_patterns(self) -> Self:
        if self.regex:
            for pattern in filter(None, (self.group, self.version, self.kind, self.namespace, self.name)):
                go_regex.compiled(pattern)
        return self


class PathRule(Model):
    target: ObjectSelector = ObjectSelector()
    paths: tuple[PointerText, ...] = Field(min_length=1)
    """JSON pointers. A segment may also be `*`, or `[name=web]` to pick list items by key."""


class PruneGuard(Model):
    max_percent: Percentage = 50
    """A larger share of the App's objects is held for approval..."""
    always_allow: Count = 5
    """...unless it is at most this many."""
    protected_kinds: tuple[Kind, ...] = PROTECTED_KINDS
    """Kinds whose deletion always needs approval."""
    allow_empty: bool = False
    """Let a build with no objects prune."""


class KeyReference(Model):
    name: ObjectName
    key: str = ""
    """Default: `value`, or else `value.yaml`."""


class KubeConfig(Model):
    secret_ref: KeyReference
    always_verify_tls: bool = False
    """Disregard the kubeconfig's insecure-skip-tls-verify."""


class Deployed(Model):
    """The fields that decide what is deployed. A change to one is a new revision, and a rollback takes them back."""

    source_ref: Reference | None = None
    """The Source to build from. Required, unless there is a helm.chart."""
    path: RepositoryPath = "."
    """The directory to build, from the repository's root."""
    dialect: Literal["gitopsd", "flux"] = "gitopsd"
    """With `flux`, files are read, decrypted, substituted and applied by the rules of Flux's kustomize-controller."""
    directory: Directory = Directory()
    """Which files of a plain directory are read."""
    default_namespace: NamespaceName = "default"
    """For namespaced objects that name none."""
    create_namespace: bool = False
    """Create targetNamespace, or else defaultNamespace, if it is missing. It is never pruned."""
    target_namespace: NamespaceName | None = None
    """Overrides every object's namespace."""
    name_prefix: str = ""
    """Put before the objects' names, as kustomize does it."""
    name_suffix: str = ""
    """Put after the objects' names, as kustomize does it."""
    common_metadata: CommonMetadata | None = None
    """Labels and annotations for every object. They reach no selector and no pod template."""
    patches: tuple[Patch, ...] = ()
    """Applied by kustomize, over any kind of build."""
    images: tuple[Image, ...] = ()
    """Other names, tags or digests for container images."""
    components: tuple[str, ...] = ()
    """Directories of kustomize components, relative to the path."""
    ignore_missing_components: bool = False
    """Leave out the components whose directories do not exist."""
    build_metadata: tuple[Literal["originAnnotations", "transformerAnnotations"], ...] = ()
    """The annotations with which kustomize says where each object came from, and what changed it."""
    post_build: PostBuild | None = None
    """Variables to replace in the built objects."""
    decryption: Decryption | None = None
    """Decrypt the files that are encrypted with SOPS."""
    kustomize: Kustomize = Kustomize()
    """What a kustomization may fetch, and further edits to it."""
    helm: Helm | None = None
    """A chart's release name and values, or a chart from elsewhere."""

    @model_validator(mode="after")
    def _has_something_to_build(self) -> Self:
        if self.source_ref is None and (self.chart is None or self.has_path):
            raise ValueError("sourceRef is required" + (" with a path" if self.chart else ""))
        if self.dialect == "flux" and self.helm is not None:
            raise ValueError("dialect: flux builds no charts, so it cannot be combined with helm")
        return self

    @property
    def namespace(self) -> str:
        """The namespace of the objects that name none."""
        return self.target_namespace or self.default_namespace

    @property
    def chart(self) -> ChartSpec | None:
        return self.helm.chart if self.helm else None

    @property
    def release(self) -> Helm | None:
        """The Helm settings, if the App is a Helm release."""
        return self.helm if self.helm and self.helm.lifecycle == "release" else None

    @property
    def has_path(self) -> bool:
        """Whether the user gave a `path`, as opposed to its default."""
        return "path" in self.model_fields_set


DEPLOYED_FIELDS = set(Deployed.model_fields)


# The fields that AppSpec adds are policy. Their current values count, even while the App is at an earlier revision.
class AppSpec(Deployed):
    interval: Seconds = duration("10m")
    """How often a full reconcile runs that trusts no cache. Commits and drift do not wait for it."""
    retry_interval: Seconds = duration("1m")
    """The ceiling of the back-off after a failure."""
    timeout: Seconds = duration("5m")
    """The deadline of one reconcile."""
    mode: Literal["sync", "manual", "observe"] = "sync"
    """`manual` applies only when triggered by name; `observe` writes no managed object. Both report."""
    self_heal: bool = True
    """If false, drift is reported, and written only for a new revision or a trigger by name."""
    suspend: bool = False
    """Do nothing for this App."""

    restart_on_config_change: bool = False
    """Roll a workload when a ConfigMap or Secret that it reads changes."""

    field_managers: FieldManagers = FieldManagers()
    """Whose fields are stripped when Git does not declare them."""
    orphan_fields: Literal["report", "prune"] = "report"
    """What happens to fields that no manager owns and the server did not default."""
    ignore: tuple[PathRule, ...] = ()
    """Paths set at creation, and afterwards neither restored nor stripped."""
    shared_lists: tuple[PathRule, ...] = ()
    """Atomic lists and maps that Git and a controller both write."""
    force: bool = False
    """Recreate an object whose immutable field changed."""
    on_error: Literal["stop", "continue"] = "stop"
    """`stop` validates first and writes nothing if one object is invalid; `continue` applies the valid ones."""
    skip_dry_run_on_missing_resource: bool = False
    """Wait for a custom resource's CRD when its turn comes, instead of refusing the revision."""

    prune: bool = True
    """Delete objects that left Git."""
    prune_guard: PruneGuard = PruneGuard()
    """Which deletions are held until someone approves them."""
    deletion_policy: Literal["Orphan", "Delete"] = "Orphan"
    """What happens to the objects when the App itself is removed."""

    depends_on: tuple[Dependency, ...] = ()
    """Apps that must be ready before a new revision of this one is applied."""
    wait: bool = False
    """Being ready needs every object to be healthy, and pruning comes after that."""
    health_checks: tuple[HealthCheck, ...] = ()
    """Objects, of this App or not, that must be healthy in the same way."""
    health_check_exprs: tuple[HealthCheckExpr, ...] = ()
    """CEL expressions that read the health of a kind."""
    auto_rollback: bool = False
    """Return to the last healthy revision when a new one fails. Implies `wait`."""
    windows: tuple[Window, ...] = ()
    """When new revisions may be applied. Drift is repaired at any time."""

    service_account_name: ObjectName | None = None
    """The ServiceAccount of the App's namespace to impersonate. A tenant's default is `default`."""
    kube_config: KubeConfig | None = None
    """Another cluster to deploy to."""

    @property
    def waits(self) -> bool:
        """Whether being ready needs every object to be healthy."""
        return self.wait or self.auto_rollback


class App(Document):
    kind: Literal["App"]
    spec: AppSpec

    @property
    def source_key(self) -> Key:
        return self.key_of(self.spec.source_ref) if self.spec.source_ref else NO_SOURCE.key

    @property
    def chart_source_key(self) -> Key | None:
        chart = self.spec.chart
        return self.key_of(chart.source_ref) if chart and chart.source_ref else None

    @property
    def access(self) -> Access:
        account = self.spec.service_account_name or ("default" if self.provenance.is_tenant else "")
        if self.spec.kube_config is not None:
            secret, verifies = self.spec.kube_config.secret_ref, self.spec.kube_config.always_verify_tls
            return Access(self.metadata.namespace, account, secret.name, secret.key, verifies)
        return Access(self.metadata.namespace, account) if account else OWN

    @property
    def resource_id(self) -> ObjectId:
        """The custom resource that it was read from, ours or Flux's, or else an id that no object has."""
        origin = self.provenance
        return ObjectId(origin.group, origin.kind, self.metadata.namespace, origin.name or self.metadata.name)

    @property
    def dependency_keys(self) -> list[Key]:
        return [self.key_of(needed) for needed in self.spec.depends_on]
