"""What can be said of an object from its manifest and its managedFields alone."""

from gitopsd.core.fields import fieldset
from gitopsd.core.fields.diff import Difference, content
from gitopsd.core.fields.equivalence import could_become
from gitopsd.core.fields.fieldset import Path, value_at
from gitopsd.core.fields.ownership.managers import may_have_deployed
from gitopsd.core.fields.ownership.survey import Surveyor
from gitopsd.core.objects.identity import Json

NO_DRY_RUN = (
    "the role allows no dry-run, so only the manifest as written is compared; "
    "its validity, admission, fields with no owner and what a client-side deployer left are not judged"
)
NO_READ = "the role does not allow reading it, so nothing is judged"


def likely_differences(manifest: Json, live: Json, surveyor: Surveyor) -> list[Difference]:
    return [
        Difference(path, value_at(live, path), declared)
        for path, declared in fieldset.leaves(content(manifest), surveyor.shape)
        if not could_become(declared, value_at(live, path), tuple(step[2:] for step in path))
    ]


def surely_foreign(found: dict[Path, str], surveyor: Surveyor) -> dict[Path, str]:
    """Whoever creates an object client-side owns its defaults too, and only the server can tell which those are."""

    def may_be_a_default(path: Path) -> bool:
        makers = (owner for owner in surveyor.others(path) if owner.operation == "Update")
        is_made = any(may_have_deployed(owner) or owner.manager == "kubectl-create" for owner in makers)
        return is_made and path[0] != "f:data" and path[0] != "f:metadata" and not fieldset.is_item(path)

    return {path: manager for path, manager in found.items() if manager and not may_be_a_default(path)}
