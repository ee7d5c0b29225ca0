"""The digests of a HelmRelease's status. Each expected one was printed by Go's own encoders."""

import hashlib

from gitopsd.core.helm.go_encoding import as_json
from gitopsd.core.helm.record import ReleaseRecord
from gitopsd.core.helm.snapshots import snapshot_of
from tests.flux.awkward_values import VALUES


def test_values_are_written_as_go_writes_them():
    digest = snapshot_of(ReleaseRecord({"config": VALUES}))["configDigest"]
    assert digest == "sha256:6b43c516c1526ed6eb2227179ca7f82fe83ef00abb1269ecdc446d5f3a3d81e8"
    assert (
        hashlib.sha256(as_json(VALUES).encode()).hexdigest()
        == "a2389f5bc0950255eb85bff9108f1dd262799bdc4869a21621174f3287789353"
    )


def test_a_records_digest_leaves_out_its_tests_and_the_spelling_of_its_times():
    def digest(time, *hooks):
        return snapshot_of(ReleaseRecord({"info": {"last_deployed": time}, "hooks": list(hooks)}))["digest"]

    plain = digest("2025-01-02T03:04:50.12Z")
    assert digest("2025-01-02T03:04:50.120000+00:00", {"name": "probe", "events": ["test"]}) == plain
    assert digest("2025-01-02T03:04:50.12Z", {"name": "setup", "events": ["pre-install"]}) != plain
    assert digest("2025-01-02T03:04:50.102Z") != plain


def test_a_damaged_record_is_described_all_the_same():
    record = {"info": 1, "chart": {"metadata": {"dependencies": "x"}}, "hooks": [1, {"events": 2, "last_run": []}]}
    assert snapshot_of(ReleaseRecord(record))["digest"].startswith("sha256:")
