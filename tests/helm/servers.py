"""Chart repositories on loopback. The registry follows the distribution specification, and the real helm fills it."""

import base64
import datetime
import hashlib
import ipaddress
import json
import re
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gitopsd.core.errors import SourceError
from tests.helm.charts import archive

LOGIN = {"username": b"reader", "password": b"hunter2-hunter2"}
BASIC = "Basic " + base64.b64encode(b"reader:hunter2-hunter2").decode()
IDENTITY_TOKEN = "hunter2/refresh+token="
MANIFEST, IMAGE_INDEX = (f"application/vnd.oci.image.{kind}.v1+json" for kind in ("manifest", "index"))


def digest_of(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def refusal(fetch, *arguments, **options):
    """The message of the SourceError that the call raises, which must quote no login."""
    with pytest.raises(SourceError) as caught:
        fetch(*arguments, **options)
    assert "hunter" not in caught.value.message and BASIC.split()[1] not in caught.value.message
    return caught.value.message


def self_signed():
    """A Secret's data, good for a server, its client and their CA."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=charts"), datetime.timedelta(days=1)
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
    pem = serialization.Encoding.PEM
    certificate = builder.add_extension(names, False).sign(key, hashes.SHA256()).public_bytes(pem)
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return {"ca.crt": certificate, "tls.crt": certificate, "tls.key": private}


class Server:
    """A context manager. `requests` holds each path with its Authorization header.

    If it is private, it wants BASIC, or what `logins` has for a directory in the path.
    """

    def __init__(self):
        self.requests, self.files, self.redirects, self.private = [], {}, {}, False
        self.logins = {}
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def handle(self):
                # A TLS greeting may hold no line break for the parser to stop at.
                if self.rfile.peek(1)[:1] == b"\x16":
                    self.wfile.write(b"HTTP/1.0 400 Bad Request\r\n\r\n")
                else:
                    super().handle()

            def do_GET(self):
                url, authorization = urlsplit(self.path), self.headers.get("Authorization")
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                outer.requests.append((url.path, authorization))
                query = {key: values[0] for key, values in parse_qs(url.query).items()}
                status, headers, content = outer.answer(self.command, url.path, query, authorization, body)
                accepted = self.headers.get("Accept", "")
                if headers.get("Content-Type") == IMAGE_INDEX and IMAGE_INDEX not in accepted:
                    status, headers, content = 404, {}, b""
                self.send_response(status)
                for key, value in (headers | {"Content-Length": len(content)}).items():
                    self.send_header(key, str(value))
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else content)

            do_HEAD = do_POST = do_PUT = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None
        self.host, self.scheme = f"127.0.0.1:{self._server.server_port}", "http"

    def require_client_certificate(self, directory):
        """Before entering. Returns the data of a Secret that gets in."""
        data, context = self_signed(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        (directory / "pair.pem").write_bytes(data["tls.crt"] + data["tls.key"])
        context.load_cert_chain(directory / "pair.pem")
        context.load_verify_locations(cadata=data["ca.crt"].decode())
        context.verify_mode, self.scheme = ssl.CERT_REQUIRED, "https"
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        return data

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def downloads(self):
        return [path for path, _ in self.requests if path.endswith(".tgz") or "/blobs/sha256" in path]

    def login_for(self, path):
        return next((login for directory, login in self.logins.items() if directory in path.split("/")), BASIC)

    def answer(self, method, path, query, authorization, body):
        if self.private and authorization != self.login_for(path):
            return 401, {"WWW-Authenticate": 'Basic realm="charts"'}, f"refused {authorization}".encode()
        return self.file(path)

    def file(self, path):
        if path in self.redirects:
            return 307, {"Location": self.redirects[path]}, b""
        return (200, {}, self.files[path]) if path in self.files else (404, {}, b"")


class Index(Server):
    def __init__(self):
        super().__init__()
        self.entries = {}

    @property
    def url(self):
        return f"{self.scheme}://{self.host}/charts"

    def publish(self, version, name="shop", files=None, **entry):
        """Returns the digest that pins it."""
        data = self.files[f"/charts/{name}-{version}.tgz"] = archive(name, version, files)
        listed = {
            "name": name,
            "dependencies": [{"name": "db", "version": "9.9.9"}],
            "version": version,
            "urls": [f"{name}-{version}.tgz"],
        }
        self.entries.setdefault(name, []).insert(0, listed | {"digest": digest_of(data)[7:]} | entry)
        self.files["/charts/index.yaml"] = yaml.safe_dump({"apiVersion": "v1", "entries": self.entries}).encode()
        return digest_of(data)


def pushing_with(helm, home):
    def push(data, url):
        (home / "pushed.tgz").write_bytes(data)
        argv = [helm, "push", "--plain-http", home / "pushed.tgz", url]
        subprocess.run(argv, env={"HOME": str(home)}, check=True, timeout=120)

    return push


class Registry(Server):
    """Gives two tags a page. If private, it wants a token."""

    def __init__(self, push):
        super().__init__()
        self.url, self._push = f"oci://{self.host}/charts", push

    def publish(self, version, name="shop", files=None):
        self._push(archive(name, version, files), self.url)
        self.requests.clear()
        return digest_of(self.files[f"/v2/charts/{name}/manifests/{version.replace('+', '_')}"])

    def put(self, document, tag=None):
        """Stores a manifest or an image index beside the chart shop, and returns its descriptor."""
        data = json.dumps({"schemaVersion": 2, **document}).encode()
        for reference in (digest_of(data), tag or digest_of(data)):
            self.files[f"/v2/charts/shop/manifests/{reference}"] = data
        return self.descriptor(digest_of(data))

    def descriptor(self, reference):
        data = self.files[f"/v2/charts/shop/manifests/{reference}"]
        return {"mediaType": json.loads(data).get("mediaType", MANIFEST), "digest": digest_of(data), "size": len(data)}

    def _token(self, method, query, authorization, body):
        """A token is good for one repository."""
        if method == "POST":
            query = {key: values[0] for key, values in parse_qs(body.decode()).items()}
            if (query["grant_type"], query["refresh_token"]) != ("refresh_token", IDENTITY_TOKEN):
                return 400, {}, body
        name = re.fullmatch("repository:(.*):pull", query["scope"])[1]
        if query["service"] != "charts" or (method == "GET" and authorization != self.login_for(name)):
            return 401, {}, b""
        return 200, {}, json.dumps({"access_token" if method == "POST" else "token": f"for/v2/{name}"}).encode()

    def answer(self, method, path, query, authorization, body):
        if path == "/token":
            return self.file(path) if path in self.redirects else self._token(method, query, authorization, body)
        root = re.sub("/(blobs|manifests|tags)/.*", "", path)
        if self.private and authorization != f"Bearer for{root}":
            return 401, {"WWW-Authenticate": f'Bearer realm="http://{self.host}/token",service="charts"'}, b""
        if method == "POST":
            return 202, {"Location": f"{root}/blobs/uploads/1"}, b""
        if method == "PUT":
            kind = "blobs" if "/blobs/" in path else "manifests"
            self.files[f"{root}/{kind}/{digest_of(body)}"] = self.files[path] = body
            return 201, {"Docker-Content-Digest": digest_of(body)}, b""
        if path.endswith("/tags/list"):
            names = (file.removeprefix(f"{root}/manifests/") for file in self.files)
            tags = sorted(tag for tag in names if not re.search("[:/]", tag) and tag > query.get("last", ""))
            more = {"Link": f'<{path}?last={tags[1]}>; rel="next"'} if tags[2:] else {}
            return 200, more, json.dumps({"tags": tags[:2]}).encode()
        status, headers, content = self.file(path)
        described = {"Content-Type": IMAGE_INDEX if b'"manifests":' in content else MANIFEST}
        return status, headers | described | {"Docker-Content-Digest": digest_of(content)}, content
