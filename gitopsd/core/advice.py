"""What to do next about an App, by its reason code. Commands are in backticks."""

from gitopsd.core.health.status import Health
from gitopsd.core.status import AppStatus

_RETRIED = "It is tried again by itself."
_STATE = "Check that the daemon may read and write ConfigMaps and Secrets in its state namespace."

ADVICE = {
    "Synced": "",
    "Pending": "Wait for its next pass. If that does not come, check its Source and the daemon's log.",
    "Starting": "The daemon is still reading its stored state. Wait a moment.",
    "Progressing": "Wait: the rollout goes on by itself, until it is healthy or its timeout passes.",
    "Suspended": "Nothing is applied, repaired or pruned. Run `gitopsd resume {app}`, or unset `suspend` in the spec.",
    "Pinned": "Git is not being followed. Commit a fix, then run `gitopsd resume {app}`.",
    "RolledBack": "The newest revision failed and was undone. Commit a fix, and it is followed again.",
    "Frozen": "A sync window holds new revisions back. Wait for it to end, or change the App's `windows`.",
    "OutOfSync": "Review the differences, then run `gitopsd trigger {app}`. An App that only observes applies nothing.",
    "Contested": "Stop the other writer, or leave it the field with `ignore` or `fieldManagers.allow`.",
    "Unhealthy": "Look at the objects that are not healthy, and at their Pods' events and logs.",
    "HealthCheckFailed": "Look at the object that is named. Commit a fix, or run `gitopsd rollback {app}`.",
    "HookFailed": "Read the hook's logs. Commit a fix, or run it again with `gitopsd trigger {app}`.",
    "PruneHeld": "If these objects are meant to go, run `gitopsd approve {app}`. If not, put them back in Git.",
    "PruneWaiting": "Mend the App or AppSet that is named. The deletions then go ahead by themselves.",
    "PruneFailed": f"Check that the App may delete the object, and that no webhook refuses it. {_RETRIED}",
    "ValidationFailed": "Nothing was written. Mend the manifest, check it with `gitopsd plan --local .`, and commit.",
    "ApplyFailed": "Other objects may have been written. Mend the manifest, or what refuses it, and commit.",
    "BuildFailed": "Nothing was written. See the error again with `gitopsd build {app} --local .`, mend it and commit.",
    "InvalidYaml": "Mend the file that is named, and commit.",
    "EmptyBuild": "Check the App's `path`. If it is meant to be empty, set `pruneGuard.allowEmpty`.",
    "LimitExceeded": "Make what is named smaller, or split the App.",
    "DigestMismatch": "The chart is not the one that `chart.digest` names. Find out why before you change the digest.",
    "ProgramMissing": "Install the program that is named where the daemon runs.",
    "ProgramFailed": "A program ran out of time or printed too much. Raise the `timeout`, or split the App.",
    "FetchFailed": f"Check the Source's `url` and `ref`, and that the daemon can reach the remote. {_RETRIED}",
    "AuthenticationFailed": "Check the Secret that `secretRef` names, and that its credentials have not expired.",
    "VerificationFailed": "Push a commit or tag signed with a trusted key, or add the key to `verify.secretRef`.",
    "DependencyNotReady": "Look at the App that it waits for. This one goes on by itself once that is ready.",
    "DependencyNotFound": "Configure the missing App, or take it out of `dependsOn`.",
    "DependencyCycle": "Take one of these Apps out of another's `dependsOn`.",
    "Invalid": "Mend the App's resource. Its objects are left as they are meanwhile.",
    "InvalidConfiguration": "Mend the configuration; `gitopsd validate` lists what is wrong.",
    "AppSetFailed": "Mend the AppSet's generators or template. Its Apps are left as they are meanwhile.",
    "NotFound": "Check the name that the message gives.",
    "InvalidKubeConfig": "Mend the kubeconfig in the Secret that `kubeConfig.secretRef` names.",
    "ClusterUnreachable": f"Check that the daemon can reach the cluster's API server. {_RETRIED}",
    "ClusterError": f"Check the cluster's health, and the rights of the App's account. {_RETRIED}",
    "Unauthorized": "The cluster refused the credentials. Renew them.",
    "Forbidden": "Give the App's account the right that is named.",
    "Timeout": f"Check that the cluster and the remote answer, or raise the App's `timeout`. {_RETRIED}",
    "StateUnreadable": f"{_STATE} {_RETRIED}",
    "StateUnwritable": f"{_STATE} {_RETRIED}",
    "NewerStateFormat": "A newer gitopsd wrote this state. Run that version again.",
    "HandoverPending": "The App is moving between shards. If this lasts, check that the other shard's daemon runs.",
    "LeaseLost": "Check that the daemon can reach the API server. Whichever replica leads next takes the App up.",
    "Stopped": "The pass was cut short. If that happens again, raise the App's `timeout`.",
    "InternalError": "This is a bug in gitopsd. Report it with the traceback from the daemon's log.",
    "Failed": "Read the error, and the daemon's log around that time.",
}


def advice_for(status: AppStatus) -> str:
    reason = "Unhealthy" if status.reason == "Synced" and status.health is Health.FAILED else status.reason
    return ADVICE.get(reason, ADVICE["Failed"]).replace("{app}", str(status.app))
