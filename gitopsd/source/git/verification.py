"""A Source's `verify`: checks the OpenPGP or SSH signature of a commit or its tag before anything is built from it.

Only the keys in the Source's Secret count, whatever the machine's Git or GnuPG trusts.
"""

import base64
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from gitopsd import process
from gitopsd.core.errors import ClusterError, ProgramError, SourceError
from gitopsd.core.reason import Reason
from gitopsd.core.spec.source import Verify
from gitopsd.source.git.credentials import ReadSecret, Secret
from gitopsd.source.git.git_program import Deadline, cause
from gitopsd.source.git.mirror import Mirror
from gitopsd.source.git.objects import GitObject
from gitopsd.source.git.remote import Remote
from gitopsd.source.memory_files import memory_file

_MAX_TAGS = 20
_PGP, _SSH = b"-----BEGIN PGP SIGNATURE-----", b"-----BEGIN SSH SIGNATURE-----"
_ARMOURED_KEYS = re.compile(rb"-----BEGIN PGP PUBLIC KEY BLOCK-----(.*?)-----END PGP PUBLIC KEY BLOCK-----", re.DOTALL)
_SSH_KEY = re.compile(rb"((?:ssh|ecdsa|sk)-[\w@.-]+)[ \t]+(AAAA[\w+/=]+)(?:\s.*)?")
_PGP_FAULTS = {
    "REVKEYSIG": "is signed with the OpenPGP key {}, which is revoked",
    "EXPKEYSIG": "is signed with the OpenPGP key {}, which has expired",
    "EXPSIG": "has an expired signature by the OpenPGP key {}",
    "BADSIG": "does not match its signature by the OpenPGP key {}",
    "NO_PUBKEY": "is signed with the OpenPGP key {}, which is not among the trusted keys",
}


class UnverifiedError(SourceError):
    reason = Reason.VERIFICATION_FAILED


@dataclass(frozen=True)
class Signers:
    """The trusted public keys, in the forms that gpgv and ssh-keygen read. The checks raise UnverifiedError."""

    keyring: bytes = field(repr=False)
    allowed_ssh: bytes = field(repr=False)

    @classmethod
    def of(cls, secret: Mapping[str, bytes]) -> "Signers":
        """Reads the keys in a Secret's data, and raises ValueError if there are none or one is malformed."""
        keyring = b"".join(_dearmoured(name, secret[name]) for name in sorted(secret) if name.endswith(".asc"))
        allowed = b"".join(_allowed(name, secret[name]) for name in sorted(secret) if name.endswith(".sshpub"))
        if not (keyring or allowed):
            raise ValueError("it holds no public key under a name that ends in .asc or .sshpub")
        return cls(keyring, allowed)

    def check_commit(self, commit: GitObject, deadline: Deadline) -> None:
        headers, gap, message = commit.content.partition(b"\n\n")
        name = b"gpgsig-sha256" if len(commit.digest) == 64 else b"gpgsig"
        found = re.search(rb"\n%s (.*(?:\n .*)*)" % name, headers)
        payload, signature = b"", b""
        if found:
            payload = headers[: found.start()] + headers[found.end() :] + gap + message
            signature = found[1].replace(b"\n ", b"\n") + b"\n"
        self._check(f"commit {commit.digest[:12]}", payload, signature, deadline)

    def check_tag(self, tag: GitObject, commit: str, name: str | None, deadline: Deadline) -> None:
        """Checks that the tag is signed and points at `commit`. If `name` is given, it must be signed as that."""
        subject = f"the tag {name!r}" if name else f"the tag of commit {commit[:12]}"
        start = max(tag.content.rfind(b"\n" + marker) for marker in (_PGP, _SSH)) + 1 if tag.type == "tag" else 0
        payload = tag.content[:start]
        self._check(subject, payload, tag.content[start:] if start else b"", deadline)
        if not payload.startswith(f"object {commit}\ntype commit\n".encode()):
            raise UnverifiedError(f"{subject} does not point straight at commit {commit[:12]}")
        # Without this check, anyone who may push could publish an old signed release under a higher version.
        if name is not None and payload.split(b"\n")[2] != b"tag " + os.fsencode(name):
            raise UnverifiedError(f"{subject} was signed under another name")

    def _check(self, subject: str, payload: bytes, signature: bytes, deadline: Deadline) -> None:
        if signature.startswith(_PGP):
            fault = self._pgp_fault(payload, signature, deadline)
        elif signature.startswith(_SSH):
            fault = self._ssh_fault(payload, signature, deadline)
        else:
            fault = "has a signature that is neither OpenPGP nor SSH" if signature else "is not signed"
        if fault:
            raise UnverifiedError(f"{subject} {fault}")

    def _pgp_fault(self, payload: bytes, signature: bytes, deadline: Deadline) -> str:
        """Returns what is wrong with the signature as the end of a sentence, or "" if it is good."""
        with memory_file(self.keyring) as keyring, memory_file(signature) as detached:
            arguments = ["--homedir", os.devnull, "--status-fd", "1", "--keyring", keyring, detached, "-"]
            finished = _run("gpgv", "GnuPG", arguments, payload, deadline)
        status = dict(re.findall(r"^\[GNUPG:\] (\w+) (\w+)", finished.stdout.decode(errors="replace"), re.MULTILINE))
        # gpgv exits with 0 for a revoked or expired key.
        for word, fault in _PGP_FAULTS.items():
            if word in status:
                return fault.format(status[word])
        if finished.status == 0 and {"GOODSIG", "VALIDSIG"} <= status.keys():
            return ""
        return f"has an OpenPGP signature that cannot be checked: {cause(finished.stderr)}"

    def _ssh_fault(self, payload: bytes, signature: bytes, deadline: Deadline) -> str:
        with memory_file(self.allowed_ssh) as allowed, memory_file(signature) as detached:
            arguments = ["-n", "git", "-s", detached]
            trusted = ["-Y", "verify", "-f", allowed, "-I", "signer", *arguments]
            if _run("ssh-keygen", "OpenSSH", trusted, payload, deadline).status == 0:
                return ""
            anyone = _run("ssh-keygen", "OpenSSH", ["-Y", "check-novalidate", *arguments], payload, deadline)
        if anyone.status == 0 and (key := re.search(rb"SHA256:[\w+/]+", anyone.stdout)):
            return f"is signed with the SSH key {key[0].decode()}, which is not among the trusted keys"
        return f"does not match its SSH signature: {cause(anyone.stderr)}"


def with_any_key_names(read_secret: ReadSecret) -> ReadSecret:
    """Flux takes OpenPGP keys under any name. The reader that is returned shows them under names that we take."""

    def read(namespace: str, name: str, timeout: float) -> Secret | None:
        if (secret := read_secret(namespace, name, timeout)) is None:
            return None
        misnamed = {key for key, value in secret.items() if b"BEGIN PGP PUBLIC" in value and not key.endswith(".asc")}
        return {f"{key} as .asc" if key in misnamed else key: value for key, value in secret.items()}

    return read


class Verifier:
    """Decides which signatures a commit needs, and gets the keys and the tags for checking them."""

    def __init__(self, verify: Verify, namespace: str, read_secret: ReadSecret, mirror: Mirror, owner: str) -> None:
        """`owner` sets this Source's refs apart from those of others in the same cache."""
        self._verify, self._namespace, self._read_secret, self._mirror = verify, namespace, read_secret, mirror
        self._owner = owner
        self.needs_tag = verify.needs_tag
        self._last_read: Signers | None = None

    def signers(self, deadline: Deadline, *, or_last_read: bool = False) -> Signers:
        """Reads the trusted keys.

        With `or_last_read`, the previous keys serve if the API server does not answer, but not if the Secret is gone.
        """
        assert self._verify.secret_ref is not None  # Only an OCI artifact is verified without one.
        name = self._verify.secret_ref.name
        try:
            secret = self._read_secret(self._namespace, name, deadline.left("the API server"))
        except ClusterError:
            if or_last_read and self._last_read is not None:
                return self._last_read
            raise
        try:
            if secret is None:
                raise ValueError("it does not exist")
            signers = Signers.of(secret)
        except ValueError as error:
            self._last_read = None
            raise UnverifiedError(f"the Secret {self._namespace}/{name} of trusted keys: {error}") from None
        self._last_read = signers
        return signers

    def check_cached(self, signers: Signers, commit: GitObject, deadline: Deadline) -> None:
        """Checks a commit again without the network. The cache records which tag vouched for it, but no verdict."""
        if self._verify.mode != "Tag":
            signers.check_commit(commit, deadline)
        if self.needs_tag:
            tag = self._mirror.read(self._voucher(commit))
            if tag is None:
                raise UnverifiedError(f"no signed tag is known for commit {commit.digest[:12]}")
            signers.check_tag(tag, commit.digest, None, deadline)

    def check(
        self, signers: Signers, commit: GitObject, tags: Mapping[str, str], remote: Remote, deadline: Deadline
    ) -> None:
        """`tags` maps the full name of each tag that may vouch for the commit to the tag's object."""
        if self._verify.mode != "Tag":
            signers.check_commit(commit, deadline)
        if not self.needs_tag:
            return
        failure = UnverifiedError(f"no tag points at commit {commit.digest[:12]}")
        for ref, digest in list(tags.items())[-_MAX_TAGS:]:
            tag = self._mirror.obtain_tag(remote, ref, digest, f"refs/tagged/{self._owner}", deadline)
            try:
                signers.check_tag(tag, commit.digest, ref.removeprefix("refs/tags/"), deadline)
            except UnverifiedError as error:
                failure = error
            else:
                self._mirror.keep(self._voucher(commit), tag.digest, deadline)
                return
        raise failure

    def _voucher(self, commit: GitObject) -> str:
        """Names the ref that keeps the tag which vouched for a commit."""
        return f"refs/vouchers/{self._owner}/{commit.digest}"


def _run(name: str, package: str, arguments: list[str], payload: bytes, deadline: Deadline) -> process.Finished:
    try:
        argv = [process.find_program(name, f"install {package} to verify signatures"), *arguments]
        return process.run(argv, env={"LC_ALL": "C"}, timeout=deadline.left(name), max_output=1 << 20, stdin=payload)
    except ProgramError as error:
        raise SourceError(error.message, reason=error.reason) from None


def _dearmoured(name: str, text: bytes) -> bytes:
    """Decodes armoured keys, because gpgv reads only binary keyrings."""
    blocks = [map(bytes.strip, block.splitlines()) for block in _ARMOURED_KEYS.findall(text)]
    bodies = [b"".join(line for line in lines if b":" not in line and not line.startswith(b"=")) for lines in blocks]
    try:
        keys = b"".join(base64.b64decode(body, validate=True) for body in bodies)
    except ValueError:
        keys = b""
    if not keys:
        raise ValueError(f"{name} is not an armoured OpenPGP public key")
    return keys


def _allowed(name: str, text: bytes) -> bytes:
    """Turns SSH public keys into the lines of an allowed-signers file."""
    allowed = b""
    for number, line in enumerate(map(bytes.strip, text.splitlines()), 1):
        if key := _SSH_KEY.fullmatch(line):
            allowed += b"signer %s %s\n" % key.groups()
        elif line and not line.startswith(b"#"):
            raise ValueError(f"line {number} of {name} is not an SSH public key")
    return allowed
