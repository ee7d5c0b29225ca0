import pytest
from pydantic import ValidationError

from gitopsd.core.spec.source import Ref, SourceSpec
from gitopsd.core.syntax.git_url import is_local, repository_identity, validate_url, without_credentials


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://bot:s3cret@example.com/a.git", "https://example.com/a.git"),
        ("https://s3cret@example.com:8443/@team/a", "https://example.com:8443/@team/a"),
        ("https://bot@corp:s3@c#ret@[::1]/a", "https://[::1]/a"),
        ("https://bot:s3/cret@example.com/a", "https://example.com/a"),
        ("https://example.com/a?token=s3cret", "https://example.com/a"),
        ("https:/bot:s3cret@example.com/a", "example.com/a"),
        ("ssh://git:s3cret@example.com/a", "ssh://git@example.com/a"),
        ("git@example.com:a.git", "git@example.com:a.git"),
        ("/srv/a@b", "/srv/a@b"),
    ],
)
def test_credentials_are_removed(url, shown):
    assert without_credentials(url) == shown


def test_spellings_of_one_repository_share_an_identity():
    remote = [
        "https://example.com/team/fleet",
        "HTTPS://bot:token@Example.com:443/Team/Fleet.git/",
        "ssh://git@example.com:22/team/fleet.git",
        "git@example.com:team/fleet.git",
    ]
    local = ["/srv/my fleet", "/srv//x/../my fleet/", "file:///srv/my%20fleet/.git"]
    others = ["https://example.com/team/fleet2", "https://example.com:8443/team/fleet", "/srv/My fleet"]
    assert {repository_identity(url) for url in remote} == {"example.com/team/fleet"}
    assert {repository_identity(url) for url in local} == {"/srv/my fleet"}
    assert len({repository_identity(url) for url in remote + local + others}) == 5


@pytest.mark.parametrize("url", ["/srv/a", "a", "./a:b", "../a", "~/a", "file:///srv/a", "FILE:///srv/a"])
def test_local_urls(url):
    assert is_local(validate_url(url))


@pytest.mark.parametrize("url", ["https://example.com/a", "example.com:a", "git@[::1]:a", " ssh://example.com/a\n"])
def test_remote_urls(url):
    assert not is_local(validate_url(url))


@pytest.mark.parametrize(
    "url",
    [
        "--upload-pack=s3cret",
        "ext::s3cret",
        "ftp://s3cret@example.com/a",
        "ssh://-s3cret/a",
        "ssh://-s3cret@example.com/a",
        "example.com:-s3cret",
        "ssh://git:s3cret@example.com/a",
        "https://bot:s3cret/x@example.com/a",
        "https://bot:s3cret%0a@example.com/a",
        "https://example.com/a?s3cret",
        "file://s3cret/a",
        " ",
    ],
)
def test_a_bad_url_is_refused_without_being_quoted(url):
    with pytest.raises(ValidationError) as refusal:
        SourceSpec(url=url)
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize("name", ["-x", "a..b", "a:b", "a b", "*", "a^", "a@{1}", "a.lock", "a/", ".a", "a\nb", ""])
@pytest.mark.parametrize("field", ["branch", "tag", "commit"])
def test_a_bad_ref_is_refused(field, name):
    with pytest.raises(ValidationError):
        Ref(**{field: name})


def test_refs_as_people_type_them():
    ref = Ref(branch="feature/é+1 ", commit="AB" * 20)
    assert (ref.branch, ref.commit) == ("feature/é+1", "ab" * 20)
