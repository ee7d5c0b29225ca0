"""Checking OpenPGP and SSH signatures against a Secret's keys alone, whatever the machine's Git or GnuPG trusts."""

import base64
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from gitopsd import process
from gitopsd.core.errors import ProgramError, SourceError
from gitopsd.core.reason import Reason
from gitopsd.source.git.git_program import Deadline, cause
from gitopsd.source.git.objects import GitObject
from gitopsd.source.memory_files import memory_file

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
    keyring: bytes = field(repr=False)
    allowed_ssh: bytes = field(repr=False)

    @classmethod
    def of(cls, secret: Mapping[str, bytes]) -> "Signers":
        """Raises ValueError."""
        keyring = b"".join(_dearmoured(name, secret[name]) for name in sorted(secret) if name.endswith(".asc"))
        allowed = b"".join(_allowed(name, secret[name]) for name in sorted(secret) if name.endswith(".sshpub"))
        if not (keyring or allowed):
            raise ValueError("it holds no public key under a name that ends in .asc or .sshpub")
        return cls(keyring, allowed)

    def check_commit(self, commit: GitObject, deadline: Deadline) -> None:
        headers, gap, message = commit.content.partition(b"\n\n")
        name = b"gpgsig-sha256" if len(commit.digest) == 64 else b"gpgsig"
        found = re.search(rb"\n%s (.*(?:\n .*)*)" % name, headers)
        payload = headers[: found.start()] + headers[found.end() :] + gap + message if found else b""
        signature = found[1].replace(b"\n ", b"\n") + b"\n" if found else b""
        self._check(f"commit {commit.digest[:12]}", payload, signature, deadline)

    def check_tag(self, tag: GitObject, commit: str, name: str | None, deadline: Deadline) -> None:
        """With no name, any tag of this commit will do."""
        subject = f"the tag {name!r}" if name else f"the tag of commit {commit[:12]}"
        start = max(tag.content.rfind(b"\n" + marker) for marker in (_PGP, _SSH)) + 1 if tag.type == "tag" else 0
        payload = tag.content[:start]
        self._check(subject, payload, tag.content[start:] if start else b"", deadline)
        if not payload.startswith(f"object {commit}\ntype commit\n".encode()):
            raise UnverifiedError(f"{subject} does not point straight at commit {commit[:12]}")
        # Or anyone who may push could publish an old signed release again under a higher version.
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


def _run(name: str, package: str, arguments: list[str], payload: bytes, deadline: Deadline) -> process.Finished:
    try:
        argv = [process.find_program(name, f"install {package} to verify signatures"), *arguments]
        return process.run(argv, env={"LC_ALL": "C"}, timeout=deadline.left(name), max_output=1 << 20, stdin=payload)
    except ProgramError as error:
        raise SourceError(error.message, reason=error.reason) from None


def _dearmoured(name: str, text: bytes) -> bytes:
    """gpgv reads only binary keyrings."""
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
    allowed = b""
    for number, line in enumerate(map(bytes.strip, text.splitlines()), 1):
        if key := _SSH_KEY.fullmatch(line):
            allowed += b"signer %s %s\n" % key.groups()
        elif line and not line.startswith(b"#"):
            raise ValueError(f"line {number} of {name} is not an SSH public key")
    return allowed
