"""The reason codes of statuses and errors. Scripts match on their values, so none ever changes."""

from enum import StrEnum


class Reason(StrEnum):
    # The reasons in an App's status. Each has advice below.
    SYNCED = "Synced"
    PENDING = "Pending"
    STARTING = "Starting"
    PROGRESSING = "Progressing"
    SUSPENDED = "Suspended"
    PINNED = "Pinned"
    ROLLED_BACK = "RolledBack"
    FROZEN = "Frozen"
    OUT_OF_SYNC = "OutOfSync"
    CONTESTED = "Contested"
    UNHEALTHY = "Unhealthy"
    HEALTH_CHECK_FAILED = "HealthCheckFailed"
    HOOK_FAILED = "HookFailed"
    PRUNE_HELD = "PruneHeld"
    PRUNE_WAITING = "PruneWaiting"
    PRUNE_FAILED = "PruneFailed"
    VALIDATION_FAILED = "ValidationFailed"
    APPLY_FAILED = "ApplyFailed"
    BUILD_FAILED = "BuildFailed"
    INVALID_YAML = "InvalidYaml"
    EMPTY_BUILD = "EmptyBuild"
    LIMIT_EXCEEDED = "LimitExceeded"
    DIGEST_MISMATCH = "DigestMismatch"
    PROGRAM_MISSING = "ProgramMissing"
    PROGRAM_FAILED = "ProgramFailed"
    FETCH_FAILED = "FetchFailed"
    AUTHENTICATION_FAILED = "AuthenticationFailed"
    VERIFICATION_FAILED = "VerificationFailed"
    DEPENDENCY_NOT_READY = "DependencyNotReady"
    DEPENDENCY_NOT_FOUND = "DependencyNotFound"
    DEPENDENCY_CYCLE = "DependencyCycle"
    INVALID = "Invalid"
    INVALID_CONFIGURATION = "InvalidConfiguration"
    APP_SET_FAILED = "AppSetFailed"
    NOT_FOUND = "NotFound"
    INVALID_KUBE_CONFIG = "InvalidKubeConfig"
    CLUSTER_UNREACHABLE = "ClusterUnreachable"
    CLUSTER_ERROR = "ClusterError"
    UNAUTHORIZED = "Unauthorized"
    FORBIDDEN = "Forbidden"
    TIMEOUT = "Timeout"
    STATE_UNREADABLE = "StateUnreadable"
    STATE_UNWRITABLE = "StateUnwritable"
    NEWER_STATE_FORMAT = "NewerStateFormat"
    HANDOVER_PENDING = "HandoverPending"
    FLUX_IS_RUNNING = "FluxIsRunning"
    UNSUPPORTED = "Unsupported"
    LEASE_LOST = "LeaseLost"
    STOPPED = "Stopped"
    INTERNAL_ERROR = "InternalError"
    FAILED = "Failed"

    # The reasons in the status of other custom resources, and of the documents that a plan finds.
    ACCEPTED = "Accepted"
    FETCHED = "Fetched"
    GENERATED = "Generated"
    SHADOWED = "Shadowed"
    INVALID_APP = "InvalidApp"
    INVALID_SOURCE = "InvalidSource"

    # The reasons for which a request or a command is refused.
    BAD_REQUEST = "BadRequest"
    BUSY = "Busy"
    CANNOT_ROLL_BACK = "CannotRollBack"
    CANNOT_ROTATE = "CannotRotate"
    CONFLICT = "Conflict"
    DAEMON_LEADS = "DaemonLeads"
    DEMO_FAILED = "DemoFailed"
    EXTRA_MISSING = "ExtraMissing"
    LEADER_LOST = "LeaderLost"
    LEADER_UNREACHABLE = "LeaderUnreachable"
    NO_SOURCE = "NoSource"
    NOT_LIVE = "NotLive"
    NOT_READY = "NotReady"
    PLAN_CHANGED = "PlanChanged"
    READ_ONLY = "ReadOnly"
    REQUEST_TIMEOUT = "RequestTimeout"
    SANDBOX_FAILED = "SandboxFailed"
    SECRET_UNAVAILABLE = "SecretUnavailable"
    SUSPENDED_BY_SPEC = "SuspendedBySpec"
    TOKEN_UNAVAILABLE = "TokenUnavailable"
    TOO_LARGE = "TooLarge"
    UNEXPECTED_REPLY = "UnexpectedReply"
    UNREACHABLE = "Unreachable"

    # This one is only ever quoted, in the message of an App that depends on one of another shard.
    OBSERVED_BY_ANOTHER_SHARD = "it only observes, which another shard cannot follow"

    @classmethod
    def _missing_(cls, value: object) -> "Reason":
        """Passes on a code that this version does not know, such as one in the reply of a newer daemon."""
        unknown = str.__new__(cls, value)
        unknown._name_ = unknown._value_ = str(value)
        return unknown

    @property
    def is_about_objects(self) -> bool:
        """Whether the App failed because some of its objects did. Their entries then hold the details."""
        return self in (Reason.VALIDATION_FAILED, Reason.APPLY_FAILED, Reason.PRUNE_FAILED)

    @property
    def is_invalid_revision(self) -> bool:
        """Whether the revision itself is at fault, so that nothing of it was written."""
        return self in (Reason.BUILD_FAILED, Reason.EMPTY_BUILD, Reason.LIMIT_EXCEEDED, Reason.VALIDATION_FAILED)

    @property
    def advice(self) -> str | None:
        """What to do about an App with this reason. Commands are in backticks, and `{app}` stands for its name."""
        return _ADVICE.get(self)


_RETRIED = "It is tried again by itself."
_STATE = "Check that the daemon may read and write ConfigMaps and Secrets in its state namespace."

_ADVICE = {
    Reason.SYNCED: "",
    Reason.PENDING: "Wait for its next pass. If that does not come, check its Source and the daemon's log.",
    Reason.STARTING: "The daemon is still reading its stored state. Wait a moment.",
    Reason.PROGRESSING: "Wait: the rollout goes on by itself, until it is healthy or its timeout passes.",
    Reason.SUSPENDED: (
        "Nothing is applied, repaired or pruned. Run `gitopsd resume {app}`, or unset `suspend` in the spec."
    ),
    Reason.PINNED: "Git is not being followed. Commit a fix, then run `gitopsd resume {app}`.",
    Reason.ROLLED_BACK: "The newest revision failed and was undone. Commit a fix, and it is followed again.",
    Reason.FROZEN: "A sync window holds new revisions back. Wait for it to end, or change the App's `windows`.",
    Reason.OUT_OF_SYNC: (
        "Review the differences, then run `gitopsd trigger {app}`. An App that only observes applies nothing."
    ),
    Reason.CONTESTED: "Stop the other writer, or leave it the field with `ignore` or `fieldManagers.allow`.",
    Reason.UNHEALTHY: "Look at the objects that are not healthy, and at their Pods' events and logs.",
    Reason.HEALTH_CHECK_FAILED: "Look at the object that is named. Commit a fix, or run `gitopsd rollback {app}`.",
    Reason.HOOK_FAILED: "Read the hook's logs. Commit a fix, or run it again with `gitopsd trigger {app}`.",
    Reason.PRUNE_HELD: (
        "If this is meant, run `gitopsd approve {app}`. To leave the objects as they are, unmanaged, run "
        "`gitopsd decline {app}`. Or undo the change in Git."
    ),
    Reason.PRUNE_WAITING: "Mend the App or AppSet that is named. The deletions then go ahead by themselves.",
    Reason.PRUNE_FAILED: f"Check that the App may delete the object, and that no webhook refuses it. {_RETRIED}",
    Reason.VALIDATION_FAILED: (
        "Nothing was written. Mend the manifest, check it with `gitopsd plan --local .`, and commit."
    ),
    Reason.APPLY_FAILED: "Other objects may have been written. Mend the manifest, or what refuses it, and commit.",
    Reason.BUILD_FAILED: (
        "Nothing was written. See the error again with `gitopsd build {app} --local .`, mend it and commit."
    ),
    Reason.INVALID_YAML: "Mend the file that is named, and commit.",
    Reason.EMPTY_BUILD: "Check the App's `path`. If it is meant to be empty, set `pruneGuard.allowEmpty`.",
    Reason.LIMIT_EXCEEDED: "Make what is named smaller, or split the App.",
    Reason.DIGEST_MISMATCH: (
        "The chart is not the one that `chart.digest` names. Find out why before you change the digest."
    ),
    Reason.PROGRAM_MISSING: "Install the program that is named where the daemon runs.",
    Reason.PROGRAM_FAILED: "A program ran out of time or printed too much. Raise the `timeout`, or split the App.",
    Reason.FETCH_FAILED: f"Check the Source's `url` and `ref`, and that the daemon can reach the remote. {_RETRIED}",
    Reason.AUTHENTICATION_FAILED: "Check the Secret that `secretRef` names, and that its credentials have not expired.",
    Reason.VERIFICATION_FAILED: "Push a commit or tag signed with a trusted key, or add the key to `verify.secretRef`.",
    Reason.DEPENDENCY_NOT_READY: "Look at the App that it waits for. This one goes on by itself once that is ready.",
    Reason.DEPENDENCY_NOT_FOUND: "Configure the missing App, or take it out of `dependsOn`.",
    Reason.DEPENDENCY_CYCLE: "Take one of these Apps out of another's `dependsOn`.",
    Reason.INVALID: "Mend the App's resource. Its objects are left as they are meanwhile.",
    Reason.INVALID_CONFIGURATION: "Mend the configuration; `gitopsd validate` lists what is wrong.",
    Reason.APP_SET_FAILED: "Mend the AppSet's generators or template. Its Apps are left as they are meanwhile.",
    Reason.NOT_FOUND: "Check the name that the message gives.",
    Reason.INVALID_KUBE_CONFIG: "Mend the kubeconfig in the Secret that `kubeConfig.secretRef` names.",
    Reason.CLUSTER_UNREACHABLE: f"Check that the daemon can reach the cluster's API server. {_RETRIED}",
    Reason.CLUSTER_ERROR: f"Check the cluster's health, and the rights of the App's account. {_RETRIED}",
    Reason.UNAUTHORIZED: "The cluster refused the credentials. Renew them.",
    Reason.FORBIDDEN: "Give the App's account the right that is named.",
    Reason.TIMEOUT: f"Check that the cluster and the remote answer, or raise the App's `timeout`. {_RETRIED}",
    Reason.STATE_UNREADABLE: f"{_STATE} {_RETRIED}",
    Reason.STATE_UNWRITABLE: f"{_STATE} {_RETRIED}",
    Reason.NEWER_STATE_FORMAT: "A newer gitopsd wrote this state. Run that version again.",
    Reason.HANDOVER_PENDING: (
        "The App is moving between shards. If this lasts, check that the other shard's daemon runs."
    ),
    Reason.FLUX_IS_RUNNING: "Scale Flux's controllers to zero. gitopsd takes over once their Leases have ended.",
    Reason.UNSUPPORTED: "Take the field that is named out of the resource. Its objects are left as they are meanwhile.",
    Reason.LEASE_LOST: "Check that the daemon can reach the API server. Whichever replica leads next takes the App up.",
    Reason.STOPPED: "The pass was cut short. If that happens again, raise the App's `timeout`.",
    Reason.INTERNAL_ERROR: "This is a bug in gitopsd. Report it with the traceback from the daemon's log.",
    Reason.FAILED: "Read the error, and the daemon's log around that time.",
}
