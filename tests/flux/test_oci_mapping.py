import pytest

from gitopsd.config.flux.installation import Flags, FluxInstallation
from gitopsd.config.flux.oci import source_spec
from gitopsd.config.input_object import InputObject, UnmappableError
from gitopsd.config.tidying import tidy
from gitopsd.core.spec.source import SourceSpec
from tests.importing.flux_objects import flux, git, imported, kustomization, write

URL, DIGEST = "oci://registry.example.com/fleet", "sha256:" + "a" * 64
KEYS = {"provider": "cosign", "secretRef": {"name": "keys"}}
IDENTITY = {"issuer": "^https://ci$", "subject": "^me$"}


def mapped(*flags, **spec):
    """Returns the Source's spec and the notes, and checks that the spec is valid and that nothing was lost."""
    body = {"apiVersion": "source.toolkit.fluxcd.io/v1", "kind": "OCIRepository", "spec": {"url": URL} | spec}
    one = InputObject(body)
    found = tidy({"kind": "Source", "spec": source_spec(one, FluxInstallation([one], Flags(of_all=flags)))})["spec"]
    SourceSpec.model_validate(found)
    assert one.fields.losses() == []
    return found, one.notes


def test_every_field_keeps_its_name():
    spec = {
        "url": URL,
        "ref": {"semver": ">=1.0.0-0", "semverFilter": "-rc"},
        "layerSelector": {"mediaType": "application/x-fleet", "operation": "copy"},
        **{name: {"name": name.lower()} for name in ("secretRef", "certSecretRef", "proxySecretRef")},
        "verify": {"provider": "cosign", "matchOIDCIdentity": [IDENTITY], "trustedRootSecretRef": {"name": "root"}},
        "serviceAccountName": "puller",
        "provider": "aws",
        "interval": "5m",
        "timeout": "10s",
        "ignore": "docs/",
        "insecure": True,
        "suspend": True,
    }
    found, notes = mapped(**spec)
    assert (found.items() >= spec.items(), notes) == (True, [])


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({}, {"ref": {"tag": "latest"}}),
        ({"ref": {"digest": DIGEST, "semver": "?", "tag": "v1"}}, {"ref": {"digest": DIGEST}}),
        ({"ref": {"semver": "1.x", "tag": "v1"}}, {"ref": {"semver": "1.x"}}),
        ({"ref": {"tag": "v1", "semverFilter": "("}}, {"ref": {"tag": "v1"}}),
        ({"url": "oci://team/fleet"}, {"url": "oci://docker.io/team/fleet"}),
        ({"verify": KEYS | {"matchOIDCIdentity": [IDENTITY]}}, {"verify": KEYS}),
    ],
)
def test_a_field_that_flux_does_not_look_at_is_left_out(theirs, ours):
    assert mapped(**theirs)[0].items() >= ours.items()


def test_a_check_that_takes_anybody_and_a_host_that_may_lack_tls_are_noted():
    found, notes = mapped(url="oci://registry.ops.svc.cluster.local:5000/fleet", verify={})
    assert found["verify"]["matchOIDCIdentity"] == [{"issuer": ".*", "subject": ".*"}]
    assert ["anybody" in notes[0], "insecure" in notes[1]] == [True, True]


def test_what_would_be_less_safe_without_a_field_is_refused():
    with pytest.raises(UnmappableError, match=r"verify\.provider: notation"):
        mapped(verify=KEYS | {"provider": "notation"})
    with pytest.raises(UnmappableError, match="not a ServiceAccount's"):
        mapped(provider="gcp", serviceAccountName="puller")
    with pytest.raises(UnmappableError, match="not a ServiceAccount's"):
        mapped("--default-service-account=tenant", provider="gcp")


def test_an_import_gives_a_kustomization_its_artifact_as_a_source(tmp_path):
    def uses(name):
        return kustomization(f"uses-{name}", sourceRef={"kind": "OCIRepository", "name": name}, path="./apps")

    signed = flux("OCIRepository", "fleet", url=URL, ref={"semver": "1.x"}, verify=KEYS)
    notarised = flux("OCIRepository", "other", url=URL, verify=KEYS | {"provider": "notation"})
    bodies = [git("fleet"), signed, notarised, uses("fleet"), uses("other")]
    result = imported(write(tmp_path, {"all.yaml": bodies}) / "all.yaml")

    app = result.spec("uses-fleet")
    source = result.spec(app["sourceRef"]["name"], "Source")
    assert (app["path"], source["url"], source["verify"]) == ("apps", URL, KEYS)
    assert result.lost == {("other", ""), ("uses-other", "")}
