"""The settings of an App whose chart is a Helm release. They are named as in Flux's HelmRelease."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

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


class Install(Model):
    crds: CrdPolicy = "Create"
    """What is done with the chart's crds/ directories."""
    disable_hooks: bool = False
    strategy: Strategy = Strategy()
    remediation: InstallRemediation = InstallRemediation()


class Upgrade(Model):
    crds: CrdPolicy = "Skip"
    """What is done with the chart's crds/ directories."""
    disable_hooks: bool = False
    force: bool = False
    """Recreate an object whose immutable field the upgrade changes."""
    cleanup_on_fail: bool = False
    """Delete the objects that a failed upgrade created."""
    strategy: Strategy = Strategy()
    remediation: UpgradeRemediation = UpgradeRemediation()


class Rollback(Model):
    disable_hooks: bool = False


class Uninstall(Model):
    disable_hooks: bool = False
    keep_history: bool = False
    """Keep the release's records, with the last one marked as uninstalled."""
