import pytest

from gitopsd.core.syntax.push_event import Push

GITHUB = Push(("https://github.com/Ops/Fleet.git",))
ON_PORTS = Push(("http://forge.test:3000/ops/fleet.git", "ssh://git@forge.test:2222/ops/fleet.git"))
DATA_CENTER = Push(("ssh://git@forge.test:7999/ops/fleet.git",), "OPS/fleet")
IN_CONTEXT = Push(("https://forge.test/one/scm/ops/fleet.git",), "OPS/fleet")
NO_LINKS = Push((), "OPS/fleet")


@pytest.mark.parametrize(
    ("push", "url"),
    [
        (GITHUB, "https://GitHub.com:443/ops/fleet/"),
        (GITHUB, "http://bot:p%40ss@github.com/ops/fleet.git"),
        (GITHUB, "git@github.com:ops/fleet"),
        (GITHUB, "ssh://git@github.com:22/ops/fleet.git"),
        (GITHUB, "ssh://git@ssh.github.com:443/ops/fleet.git"),
        (ON_PORTS, "http://forge.test:3000/ops/fleet.git"),
        (ON_PORTS, "ssh://deploy@forge.test:2222/OPS/fleet"),
        (Push(("http://[::1]:3000/ops/fleet",)), "git@[::1]:ops/fleet.git"),
        (Push(("/srv/fleet",)), "/srv/fleet"),
        (Push(("file:///srv/fleet/.git",)), "/srv/fleet/"),
        (DATA_CENTER, "https://bot@forge.test/scm/OPS/fleet.git"),
        (DATA_CENTER, "https://forge.test:8443/bitbucket/scm/ops/fleet.git"),
        (IN_CONTEXT, "ssh://git@forge.test:7999/ops/fleet.git"),
        (NO_LINKS, "https://forge.test/scm/ops/fleet.git"),
        (NO_LINKS, "ssh://git@forge.test:7999/ops/fleet.git"),
    ],
)
def test_another_spelling_matches(push, url):
    assert push.went_to(url)


@pytest.mark.parametrize(
    ("push", "url"),
    [
        (GITHUB, "https://github.com/ops/fleet-2.git"),
        (GITHUB, "https://github.com/ops/fleet.wiki.git"),
        (GITHUB, "https://github.com/fork/fleet.git"),
        (GITHUB, "https://github.com/scm/ops/fleet.git"),
        (GITHUB, "https://gitlab.com/ops/fleet.git"),
        (GITHUB, "https://github.com@forge.test/ops/fleet.git"),
        (GITHUB, "github.com/ops/fleet"),
        (Push(("github.com/ops/fleet",)), "https://github.com/ops/fleet"),
        (ON_PORTS, "http://forge.test:3001/ops/fleet.git"),
        (ON_PORTS, "ssh://git@forge.test:2223/ops/fleet.git"),
        (Push(("/srv/fleet",)), "/srv/Fleet"),
        (Push(("/srv/fleet",)), "/srv/fleet.git"),
        (DATA_CENTER, "https://other.test/scm/ops/fleet.git"),
        (DATA_CENTER, "https://forge.test/scm/dev/fleet.git"),
        (IN_CONTEXT, "https://forge.test/two/scm/ops/fleet.git"),
        (NO_LINKS, "git@github.com:ops/fleet.git"),
        (NO_LINKS, "https://forge.test/ops/fleet.git"),
        (NO_LINKS, "ops/fleet"),
        (Push(("::", "https://", "http://[", "\x00:")), "https://github.com/ops/fleet"),
    ],
)
def test_another_repository_does_not(push, url):
    assert not push.went_to(url)
