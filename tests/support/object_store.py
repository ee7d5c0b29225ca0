"""A real MinIO server on loopback."""

import io
import socket
import subprocess
from pathlib import Path

import urllib3
from minio import Minio

from tests.support.git_server import _self_signed
from tests.support.waiting import eventually

KEYS = {"accesskey": "tester", "secretkey": "the-secret-key"}


class ObjectStore:
    """Use it in a `with`. With `tls`, `certificate` is the path of its self-signed one."""

    def __init__(self, directory, tools, tls=False):
        self._directory, self._program = Path(directory), tools.need("minio")["minio"]
        certificates = self._directory / "certs"
        certificates.mkdir(parents=True)
        self.certificate = None
        if tls:
            certificate, key = _self_signed(certificates)
            self.certificate = certificate.rename(certificates / "public.crt")
            key.rename(certificates / "private.key")
        self._buckets = 0

    def __enter__(self):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.host = f"127.0.0.1:{probe.getsockname()[1]}"
        # By default it looks for updates, and serves a console on every address.
        environment = {"HOME": str(self._directory), "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
        environment |= {"MINIO_ROOT_USER": KEYS["accesskey"], "MINIO_ROOT_PASSWORD": KEYS["secretkey"]}
        places = ["--address", self.host, "--certs-dir", self._directory / "certs", self._directory / "data"]
        with (self._directory / "minio.log").open("w") as log:
            argv = [self._program, "server", "--quiet", *places]
            self._process = subprocess.Popen(argv, env=environment, stdout=log, stderr=log)
        pool = urllib3.PoolManager(ca_certs=self.certificate, retries=False, timeout=60)
        self.client = Minio(self.host, *KEYS.values(), secure=bool(self.certificate), http_client=pool)
        try:
            eventually(self._is_up, 60)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def new_bucket(self, files):
        self._buckets += 1
        name = f"bucket-{self._buckets}"
        self.client.make_bucket(name)
        self.put(name, files)
        return name

    def put(self, bucket, files):
        """None deletes an object."""
        for key, text in files.items():
            if text is None:
                self.client.remove_object(bucket, key)
            else:
                self.client.put_object(bucket, key, io.BytesIO(text.encode()), len(text.encode()))

    def _is_up(self):
        assert self._process.poll() is None, (self._directory / "minio.log").read_text()
        try:
            return self.client.list_buckets() == []
        except Exception as error:
            raise AssertionError(error) from None
