import contextlib
import os

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from gitopsd.core.errors import SourceError
from gitopsd.core.spec.common import Provenance
from gitopsd.core.spec.source import Source
from gitopsd.source.git.repository import Repository
from tests.source.servers import sshd
from tests.support.git_server import GitServer


@pytest.fixture
def fetch(tmp_path):
    def fetched(*, is_tenant, secret=None, **spec):
        spec |= {"secretRef": {"name": "login"}} if secret else {}
        metadata = {"name": "git", "namespace": "team"}
        source = Source.model_validate(
            {"apiVersion": "gitopsd.dev/v1", "kind": "Source", "metadata": metadata, "spec": spec}
        )
        repository = Repository(
            source.coming_from(Provenance(is_tenant=is_tenant)), tmp_path / "cache", lambda *_: secret
        )
        with contextlib.closing(repository):
            return repository.fetch().revision.id

    return fetched


def test_a_tenant_fetches_over_ssh_with_its_own_key(fetch, tools, tmp_path, repo):
    commit, key = repo.commit({"a": "1"}), ed25519.Ed25519PrivateKey.generate()
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    with sshd(tools.need("ssh", "sshd", "ssh-keygen"), tmp_path) as server:
        server.authorized.write_bytes(
            key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
        )
        secret = {"identity": private, "known_hosts": os.fsencode(server.known_hosts)}
        assert (
            fetch(is_tenant=True, secret=secret, url=f"ssh://{server.user}@127.0.0.1:{server.port}{repo.path}")
            == commit
        )


def test_a_tenant_cannot_read_a_commit_that_the_operator_cached(fetch, repo):
    commit = repo.commit({"a": "1"})
    with GitServer(repo.path, login=("operator", "sesame")) as server:
        assert fetch(is_tenant=False, url=server.url_with("operator:sesame")) == commit
        with pytest.raises(SourceError, match="needs a login"):
            fetch(is_tenant=True, url=server.url, ref={"commit": commit})


def test_a_tenants_submodule_is_not_fetched_with_our_login(fetch, make_repo, home):
    parent, private = make_repo(), make_repo()
    commit = private.commit({"a": "1"})
    (home / ".netrc").write_text("machine 127.0.0.1 login operator password sesame\n")
    with GitServer(parent.path) as public, GitServer(private.path, login=("operator", "sesame")) as closed:
        parent.commit({".gitmodules": f'[submodule "lib"]\npath = lib\nurl = {closed.url}\n'})
        parent.git("update-index", "--add", "--cacheinfo", f"160000,{commit},lib")
        parent.git("commit", "--message", "Add a submodule")
        assert fetch(is_tenant=False, url=public.url, recurseSubmodules=True)
        with pytest.raises(SourceError, match="the submodule 'lib': it needs a login"):
            fetch(is_tenant=True, url=public.url, recurseSubmodules=True)
