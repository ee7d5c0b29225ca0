"""Runs the real SDKs against stand-ins for the clouds, and prints what happened as JSON.

It is a program, which `test_cloud_identities` starts in a network namespace of its own. Every endpoint is set to a
stand-in, and every name resolves to loopback.
"""

import base64
import fcntl
import json
import os
import socket
import ssl
import struct
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from gitopsd.core.errors import SourceError
from gitopsd.core.spec.source import Source
from gitopsd.source import cloud
from gitopsd.source.driver import open_driver

ECR, ACR, BLOBS = "123456789012.dkr.ecr.eu-west-1.amazonaws.com", "team.azurecr.io", "team.blob.core.windows.net"
CODE_COMMIT = "git-codecommit.eu-west-1.amazonaws.com"
HOSTS = (ACR, BLOBS, CODE_COMMIT, "login.microsoftonline.com", "storage.googleapis.com", "dev.azure.com", "s3.test")
PLAIN = "127.0.0.1:8000"
LATER = int(time.time()) + 3600
ACR_TOKEN = "e30." + base64.urlsafe_b64encode(json.dumps({"exp": LATER}).encode()).decode().rstrip("=") + ".x"
requests = []


def answer(host, path, query, form):
    if "AssumeRoleWithWebIdentity" in form.get("Action", ()):
        end = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
        keys = "<AccessKeyId>ASIAPOD</AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken>"
        result = f"<Credentials>{keys}<Expiration>{end}</Expiration></Credentials>"
        return f"<R><AssumeRoleWithWebIdentityResult>{result}</AssumeRoleWithWebIdentityResult></R>"
    if (host, path) == (PLAIN, "/"):
        token = base64.b64encode(b"AWS:ecr-token").decode()
        return {"authorizationData": [{"authorizationToken": token, "expiresAt": LATER}]}
    if path.endswith("/openid-configuration"):
        base = f"https://{host}/tenant"
        return {"token_endpoint": f"{base}/token", "authorization_endpoint": f"{base}/in", "issuer": f"{base}/v2.0"}
    if path.endswith("/token"):
        who = "secret" if "client_secret" in form or "assertion" in form else "pod"
        return {"access_token": f"{who}-token", "expires_in": 3600, "token_type": "Bearer"}
    if path.startswith("/computeMetadata"):
        return {"email": "pod@example.com", "scopes": []} if "service-accounts" in path else "project"
    if path == "/oauth2/exchange" and form["access_token"] == ["pod-token"]:
        return {"refresh_token": ACR_TOKEN}
    if host == BLOBS and path == "/fleet":
        name, marker = ("b", "") if "marker" in query else ("a", "next")
        blob = f"<Name>{name}</Name><Properties><Etag>0x1</Etag><Content-Length>1</Content-Length></Properties>"
        return f"<R><Blobs><Blob>{blob}</Blob></Blobs><NextMarker>{marker}</NextMarker></R>"
    if path == "/storage/v1/b/fleet/o":
        name, more = ("b", {}) if "pageToken" in query else ("a", {"nextPageToken": "next"})
        return {
            "kind": "storage#objects",
            "items": [{"name": name, "etag": "e", "size": "1", "generation": "1"}],
        } | more
    if host == "s3.test" and path == "/fleet":
        return "<R><Name>fleet</Name><Contents><Key>a</Key><ETag>e</ETag><Size>1</Size></Contents></R>"
    return path[-1] if path.endswith(("/a", "/b")) else None


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        requests.append((self.headers["Host"], url.path, self.headers.get("Authorization", "")))
        is_ping = self.headers.get("Metadata-Flavor") and url.path == "/"
        reply = "" if is_ping else answer(self.headers["Host"], url.path, parse_qs(url.query), parse_qs(body))
        content = (json.dumps(reply) if isinstance(reply, dict) else reply or "").encode()
        self.send_response(404 if reply is None else 200)
        self.send_header("Content-Type", "application/json" if isinstance(reply, dict) else "text/plain")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Metadata-Flavor", "Google")
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass


def serve(home):
    """Returns the private key of the certificate, which also does for a Google service account."""
    key, name = rsa.generate_private_key(65537, 2048), x509.Name.from_rfc4514_string("CN=stand-in")
    now, day = datetime.now(UTC), timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName(list(map(x509.DNSName, HOSTS))), False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), True)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (home / "ca.pem").write_bytes(certificate.public_bytes(pem))
    (home / "key.pem").write_bytes(private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(home / "ca.pem", home / "key.pem")
    plain, secure = (ThreadingHTTPServer(("127.0.0.1", port), Handler) for port in (8000, 443))
    secure.socket = context.wrap_socket(secure.socket, server_side=True)
    for server in (plain, secure):
        threading.Thread(target=server.serve_forever, daemon=True).start()
    return private.decode()


def isolate(home):
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
    with socket.socket() as control:
        fcntl.ioctl(control, 0x8914, struct.pack("16sH22x", b"lo", 0x41))  # SIOCSIFFLAGS: up and running.
    (home / "hosts").write_text(f"127.0.0.1 localhost {' '.join(HOSTS)}\n")
    subprocess.run(["mount", "--bind", home / "hosts", "/etc/hosts"], check=True)
    (home / "token").write_text("the-pods-token")
    os.environ |= dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO"), str(home / "ca.pem"))
    os.environ |= dict.fromkeys(("AWS_WEB_IDENTITY_TOKEN_FILE", "AZURE_FEDERATED_TOKEN_FILE"), str(home / "token"))
    os.environ |= dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), PLAIN)
    endpoints = ("AWS_ENDPOINT_URL", "AWS_EC2_METADATA_SERVICE_ENDPOINT", "AZURE_POD_IDENTITY_AUTHORITY_HOST")
    os.environ |= dict.fromkeys(endpoints, f"http://{PLAIN}")
    os.environ |= {"AWS_ROLE_ARN": "arn:aws:iam::123456789012:role/pod", "AWS_DEFAULT_REGION": "eu-west-1"}
    os.environ |= {"AZURE_TENANT_ID": "tenant", "AZURE_CLIENT_ID": "pod"}


def main(home):
    isolate(home)
    account = {"client_email": "a@example.com", "private_key": serve(home), "token_uri": f"http://{PLAIN}/token"}
    secrets = {
        "principal": {"tenantId": b"tenant", "clientId": b"app", "clientSecret": b"hunter2"},
        "account": {"serviceaccount": json.dumps(account).encode()},
    }

    def fetch(url, secret=None, **spec):
        """Returns the files or the error, and what the last request had for its Authorization."""
        spec |= {"url": url, "secretRef": secret and {"name": secret}}
        metadata = {"name": secret or "pod", "namespace": "ops"}
        body = {"apiVersion": "gitopsd.dev/v1", "kind": "Source", "metadata": metadata, "spec": spec}
        driver = open_driver(Source.model_validate(body), home / "cache", lambda _, name, __: secrets[name])
        try:
            artifact = driver.fetch()
            return "".join(artifact.read(name).decode() for name in artifact.children("")), requests[-1][2]
        except SourceError as error:
            return error.message, requests[-1][2]

    def logins():
        hosts = {"aws": ECR, "azure": ACR, "gcp": "europe-docker.pkg.dev"}
        found = {provider: cloud.registry_login(provider, host, 60).basic for provider, host in hosts.items()}
        return {provider: base64.b64decode(basic.removeprefix("Basic ")).decode() for provider, basic in found.items()}

    seen = {"logins": logins(), "requests": len(requests)}
    seen |= {"logins again": logins(), "requests again": len(requests)}
    return seen | {
        "s3": fetch("s3://fleet", provider="aws", endpoint="s3.test", region="eu-west-1"),
        "azure": fetch("s3://fleet", provider="azure", endpoint=BLOBS),
        "azure principal": fetch("s3://fleet", "principal", provider="azure", endpoint=BLOBS),
        "gcp": fetch("s3://fleet", provider="gcp"),
        "gcp account": fetch("s3://fleet", "account", provider="gcp"),
        "devops": fetch("https://dev.azure.com/team/_git/fleet", provider="azure"),
        "codecommit": fetch(f"https://{CODE_COMMIT}/v1/repos/fleet", provider="aws"),
    }


if __name__ == "__main__":
    print(json.dumps(main(Path(sys.argv[1]))))
