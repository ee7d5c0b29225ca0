import shutil

import pytest
from pydantic import ValidationError

from gitopsd.core.errors import SourceError

both_kinds = pytest.mark.parametrize("kind", ["pgp", "ssh"])


@pytest.fixture
def verified(repo, follow):
    return lambda mode="HEAD", **ref: follow(
        repo.url, spec={"verify": {"mode": mode, "secretRef": {"name": "keys"}}}, **ref
    )


def refused(complaint, action, *arguments):
    with pytest.raises(SourceError, match=complaint) as failure:
        action(*arguments)
    assert failure.value.reason == "VerificationFailed"


@both_kinds
def test_only_a_trusted_signature_gives_a_snapshot_by_any_route(repo, keys, secrets, verified, kind, started):
    secrets["keys"] = keys.public("pgp") | keys.public("ssh")
    good, repository = keys.commit(repo, {"a": "good"}, kind), verified()
    snapshot = repository.fetch()
    started.clear()
    assert repository.fetch() is snapshot and len(started) == 1
    altered = repo.git("cat-file", "commit", good).replace("Change", "Alter") + "\n"
    bad = {
        "is not signed": repo.commit({"a": "unsigned"}),
        "not among the trusted keys": keys.commit(repo, {"a": "foreign"}, kind, "theirs"),
        "does not match its": repo.git("hash-object", "-w", "-t", "commit", "--stdin", input=altered),
    }
    for complaint, commit in bad.items():
        repo.git("reset", "--hard", commit)
        refused(f"commit {commit[:12]} .*{complaint}", repository.fetch)
        refused(complaint, repository.fetch_revision, "main")
        refused(complaint, repository.cached, commit)
        refused(complaint, verified().cached, commit)
        refused(complaint, verified(commit=commit).fetch)
    assert verified().cached(good).read("a") == b"good"


@both_kinds
def test_a_change_of_keys_applies_to_what_is_cached(repo, keys, secrets, verified, kind):
    secrets["keys"] = keys.public(kind)
    commit, repository = keys.commit(repo, {"a": "1"}, kind), verified()
    repository.fetch()
    secrets["keys"] = keys.public(kind, "theirs")
    refused("not among the trusted", repository.cached, commit)
    refused("not among the trusted", repository.fetch)
    del secrets["keys"]
    refused("ops/keys of trusted keys: it does not exist", repository.cached, commit)
    secrets["keys"] = keys.public(kind, "theirs") | keys.public(kind)
    assert repository.fetch().read("a") == b"1"


@both_kinds
def test_tags(repo, keys, secrets, verified, kind, cache_dir):
    secrets["keys"] = keys.public(kind)
    untagged, first = repo.commit({"a": "0"}), repo.commit({"a": "1"})
    keys.tag(repo, "v1.0.0", kind)
    repository = verified("Tag", semver="1.x")
    assert repository.fetch().revision.id == verified("Tag", semver="1.x").cached(first).revision.id == first
    refused("commit .* is not signed", verified("TagAndHEAD", semver="1.x").fetch)
    refused("no signed tag", repository.cached, untagged)
    refused("no tag points", repository.fetch_revision, untagged)
    repo.git("tag", "v1.1.0")
    refused("'v1.1.0' is not signed", repository.fetch)
    repo.git("update-ref", "refs/tags/v1.1.0", "refs/tags/v1.0.0")
    refused("signed under another name", repository.fetch)
    second = keys.commit(repo, {"a": "2"}, kind)
    keys.tag(repo, "v1.1.0", kind, "theirs")
    refused("not among the trusted", verified("TagAndHEAD", semver="1.x").fetch)
    keys.tag(repo, "v1.1.0", kind)
    assert verified("TagAndHEAD", tag="v1.1.0").fetch().revision.id == second
    shutil.rmtree(cache_dir)
    assert repository.fetch_revision(first).read("a") == b"1"


def test_a_revoked_openpgp_key(repo, keys, secrets, verified):
    before = set(keys.home.glob("openpgp-revocs.d/*"))
    keys.new_pgp_key("lost")
    [certificate] = set(keys.home.glob("openpgp-revocs.d/*")) - before
    keys.commit(repo, {"a": "1"}, "pgp", "lost")
    keys.gpg("--import", input=certificate.read_text().replace(":-----BEGIN", "-----BEGIN"))
    secrets["keys"] = keys.public("pgp", "lost")
    refused("which is revoked", verified().fetch)


def test_an_expired_openpgp_key(repo, keys, secrets, verified):
    long_ago = ("--faked-system-time", "20200101T000000!")
    keys.new_pgp_key("old", *long_ago, expires="1y")
    repo.commit({"a": "1"})
    headers, _, message = (repo.git("cat-file", "commit", "HEAD") + "\n").partition("\n\n")
    signature = keys.gpg(*long_ago, "-u", "old@example.com", "-ab", input=f"{headers}\n\n{message}")
    signed = headers + "\ngpgsig " + signature.strip().replace("\n", "\n ") + "\n\n" + message
    repo.git("reset", "--hard", repo.git("hash-object", "-w", "-t", "commit", "--stdin", input=signed))
    secrets["keys"] = keys.public("pgp", "old")
    refused("which has expired", verified().fetch)


@pytest.mark.parametrize(
    ("data", "complaint"),
    [({"key": "x"}, "no public key"), ({"a.asc": "x"}, "a.asc is not"), ({"a.sshpub": "#\nx"}, "line 2 of a.sshpub")],
)
def test_a_secret_without_valid_keys_lets_nothing_through(repo, secrets, verified, data, complaint):
    repo.commit({"a": "1"})
    secrets["keys"] = data
    refused(complaint, verified().fetch)


@pytest.mark.parametrize("ref", [{}, {"branch": "main"}, {"tag": "v1", "commit": "a" * 40}])
def test_verifying_a_tag_needs_a_tag(verified, ref):
    with pytest.raises(ValidationError, match="needs a tag"):
        verified("Tag", **ref)
