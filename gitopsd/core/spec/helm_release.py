"""The settings of an App whose chart is a Helm release. They are named as in Flux's HelmRelease."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from gitopsd.core.spec.building import CommonMetadata, Image, Patch
from gitopsd.core.spec.common import Model, Seconds, duration

CrdPolicy = Literal["Skip", "Create", "CreateReplace"]


class Strategy(Model):
    name: Literal["RemediateOnFailure", "RetryOnFailure"] = "RemediateOnFailure"
    """RetryOnFailure leaves a failed release as it is, and tries the rest of it again."""
    retry_interval: Seconds = duration("5m")
    """The pause before each such try."""

    @model_validator(mode="after")
    def _interval_is_used(self) -> Self:
        if "retry_interval" in self.model_fields_set and self.name != "RetryOnFailure":
            raise ValueError("retryInterval goes with the name RetryOnFailure")
        return self


class InstallRemediation(Model):
    retries: Annotated[int, Field(strict=True)] = 0
    """How often to try again, with a remediation before each try. A negative number sets no limit."""
    remediate_last_failure: bool | None = None
    """Remediate also when no retry is left. Default: only for an upgrade with retries."""
    ignore_test_failures: bool = False
    """A failing test is only noted."""


class UpgradeRemediation(InstallRemediation):
    strategy: Literal["rollback", "uninstall"] = "rollback"
    """How a failed upgrade is remediated. A failed install is always uninstalled."""


class ActionSettings(Model):
    """What an install, an upgrade and a rollback have in common."""

    disable_hooks: bool = False
    timeout: Seconds | None = None
    """How long each hook, and then health, is waited for. Default: the App's timeout."""
    disable_wait: bool = False
    """Wait for no object's health, even if the App does otherwise."""
    disable_wait_for_jobs: bool = False
    """Wait for no Job, other than hooks."""


class Rollback(ActionSettings):
    pass


class _Rendering(ActionSettings):
    disable_schema_validation: bool = False
    """Do not check the values against the chart's values.schema.json."""
    disable_take_ownership: bool = False
    """Refuse an existing object that lacks the release's marks."""
    strategy: Strategy = Strategy()


class Install(_Rendering):
    crds: CrdPolicy = "Create"
    """What is done with the chart's crds/ directories."""
    remediation: InstallRemediation = InstallRemediation()


class Upgrade(_Rendering):
    crds: CrdPolicy = "Skip"
    """What is done with the chart's crds/ directories."""
    force: bool = False
    """Recreate an object whose immutable field the upgrade changes."""
    cleanup_on_fail: bool = False
    """Delete the objects that a failed upgrade created."""
    preserve_values: bool = False
    """Start from the values and the defaults of the deployed revision, as `helm upgrade --reuse-values` does."""
    remediation: UpgradeRemediation = UpgradeRemediation()


class Uninstall(Model):
    disable_hooks: bool = False
    keep_history: bool = False
    """Keep the release's records, with the last one marked as uninstalled."""
    timeout: Seconds | None = None
    """How long each hook is waited for. Default: the App's timeout."""
    deletion_propagation: Literal["background", "foreground", "orphan"] = "background"
    """What becomes of the objects that the deleted ones own, such as Pods."""


class HookFilter(Model):
    name: str
    """The name of a test's object."""
    exclude: bool = False


class KustomizeEdits(Model):
    patches: tuple[Patch, ...] = ()
    images: tuple[Image, ...] = ()


class PostRenderer(Model):
    kustomize: KustomizeEdits = KustomizeEdits()
    common_metadata: CommonMetadata = CommonMetadata()
    """Labels and annotations that are added after those edits."""
