"""A private Sigstore in memory: a certificate authority, a log of certificates and a log of signatures.

It stands in for Fulcio and Rekor, which no package has. What it signs is judged by the real cosign.
"""

import base64
import datetime
import hashlib
import json
import struct
import time

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

_ISSUER = x509.ObjectIdentifier("1.3.6.1.4.1.57264.1.1")
_EMBEDDED_RECEIPTS = x509.ObjectIdentifier("1.3.6.1.4.1.11129.2.4.2")
_SIGNATURE = "dev.cosignproject.cosign/signature"
_SINCE = {"start": "2020-01-01T00:00:00Z"}
_NAME = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "sigstore")])


def _b64(data):
    return base64.b64encode(data).decode()


def _canonical(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def _sha256(data):
    return {"algorithm": "sha256", "value": hashlib.sha256(data).hexdigest()}


def _sized(data, width=2):
    return len(data).to_bytes(width) + data


class Key:
    def __init__(self):
        self.private = ec.generate_private_key(ec.SECP256R1())
        self.public = self.private.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        self.pem = self.private.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
        self.id = hashlib.sha256(self.public).digest()

    def sign(self, message):
        return self.private.sign(message, ec.ECDSA(hashes.SHA256()))

    def layer(self, digest):
        """Signs as cosign 2 does. Returns the layer's media type, content and annotations."""
        payload = _canonical({"critical": {"image": {"docker-manifest-digest": digest}}})
        return "application/vnd.dev.cosign.simplesigning.v1+json", payload, {_SIGNATURE: _b64(self.sign(payload))}

    def as_log(self):
        key = {"rawBytes": _b64(self.public), "keyDetails": "PKIX_ECDSA_P256_SHA_256", "validFor": _SINCE}
        log = {"baseUrl": "https://log.invalid", "hashAlgorithm": "SHA2_256"}
        return log | {"publicKey": key, "logId": {"keyId": _b64(self.id)}}


class Sigstore:
    def __init__(self):
        self._authority, self._certificate_log, self._log = Key(), Key(), Key()
        self._now = int(time.time()) - 3600  # As in life, a certificate has expired by the time that it is looked at.
        root = self._builder(self._authority, 86400).subject_name(_NAME)
        self._root = self._issue(root.add_extension(x509.BasicConstraints(True, None), critical=True))

    def trusted_root(self):
        chain = {"certificates": [{"rawBytes": _b64(self._root.public_bytes(Encoding.DER))}]}
        root = {
            "mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
            "certificateAuthorities": [{"uri": "https://ca.invalid", "certChain": chain, "validFor": _SINCE}],
            "ctlogs": [self._certificate_log.as_log()],
            "tlogs": [self._log.as_log()],
        }
        return json.dumps(root).encode()

    def layer(self, digest, issuer, subject):
        """Signs as cosign 2 does, with a certificate and a receipt."""
        key = Key()
        pem = self._certify(key, issuer, subject).public_bytes(Encoding.PEM)
        media_type, payload, annotations = key.layer(digest)
        spec = {
            "data": {"hash": _sha256(payload)},
            "signature": {"content": annotations[_SIGNATURE], "publicKey": {"content": _b64(pem)}},
        }
        entry, promise = self._record("hashedrekord", spec)
        annotations |= {
            "dev.sigstore.cosign/certificate": pem.decode(),
            "dev.sigstore.cosign/bundle": json.dumps({"SignedEntryTimestamp": promise, "Payload": entry}),
        }
        return media_type, payload, annotations

    def bundle(self, digest, issuer, subject):
        """Signs as cosign 3 does. Returns the layer's media type and content."""
        key, kind = Key(), "application/vnd.in-toto+json"
        certificate = self._certify(key, issuer, subject)
        statement = {"_type": "https://in-toto.io/Statement/v1", "predicateType": "https://sigstore.dev/cosign/sign/v1"}
        payload = _canonical(statement | {"subject": [{"digest": {"sha256": digest[7:]}}], "predicate": {}})
        signature = _b64(key.sign(b"DSSEv1 %d %s %d %s" % (len(kind), kind.encode(), len(payload), payload)))
        envelope = {"payload": _b64(payload), "payloadType": kind, "signatures": [{"sig": signature}]}
        signatures = [{"signature": signature, "verifier": _b64(certificate.public_bytes(Encoding.PEM))}]
        spec = {
            "envelopeHash": _sha256(_canonical(envelope)),
            "payloadHash": _sha256(payload),
            "signatures": signatures,
        }
        entry, promise = self._record("dsse", spec)
        # The log has this one entry, whose hash is therefore the root of its tree.
        root = _b64(hashlib.sha256(b"\0" + base64.b64decode(entry["body"])).digest())
        note = f"log.invalid - 1\n1\n{root}\n"
        checkpoint = f"{note}\n\N{EM DASH} log.invalid {_b64(self._log.id[:4] + self._log.sign(note.encode()))}\n"
        logged = {
            "logId": {"keyId": _b64(self._log.id)},
            "kindVersion": {"kind": "dsse", "version": "0.0.1"},
            "integratedTime": self._now,
            "inclusionPromise": {"signedEntryTimestamp": promise},
            "inclusionProof": {"rootHash": root, "treeSize": 1, "checkpoint": {"envelope": checkpoint}},
            "canonicalizedBody": entry["body"],
        }
        material = {"certificate": {"rawBytes": _b64(certificate.public_bytes(Encoding.DER))}, "tlogEntries": [logged]}
        media_type = "application/vnd.dev.sigstore.bundle.v0.3+json"
        return media_type, _canonical(
            {"mediaType": media_type, "verificationMaterial": material, "dsseEnvelope": envelope}
        )

    def _record(self, kind, spec):
        body = _b64(_canonical({"apiVersion": "0.0.1", "kind": kind, "spec": spec}))
        entry = {"body": body, "integratedTime": self._now, "logID": self._log.id.hex(), "logIndex": 0}
        return entry, _b64(self._log.sign(_canonical(entry)))

    def _certify(self, key, issuer, subject):
        """Issues a certificate that carries the certificate log's receipt, laid out as in RFC 6962."""
        builder = (
            self._builder(key, 600)
            .subject_name(x509.Name([]))
            .add_extension(x509.SubjectAlternativeName([x509.UniformResourceIdentifier(subject)]), critical=True)
            .add_extension(x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.CODE_SIGNING]), critical=False)
            .add_extension(x509.UnrecognizedExtension(_ISSUER, issuer.encode()), critical=False)
        )
        when, draft = struct.pack(">Q", self._now * 1000), self._issue(builder).tbs_certificate_bytes
        signed = b"\0\0" + when + b"\0\1" + self._authority.id + _sized(draft, 3) + b"\0\0"
        receipt = b"\0" + self._certificate_log.id + when + b"\0\0\4\3" + _sized(self._certificate_log.sign(signed))
        receipts = x509.UnrecognizedExtension(_EMBEDDED_RECEIPTS, b"\4" + _sized(_sized(_sized(receipt)), 1))
        return self._issue(builder.add_extension(receipts, critical=False))

    def _builder(self, key, seconds):
        start, end = (datetime.datetime.fromtimestamp(self._now + shift, datetime.UTC) for shift in (-60, seconds))
        builder = x509.CertificateBuilder(_NAME, public_key=key.private.public_key(), serial_number=1)
        return builder.not_valid_before(start).not_valid_after(end)

    def _issue(self, builder):
        return builder.sign(self._authority.private, hashes.SHA256())
