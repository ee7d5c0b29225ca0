"""Logs in with the identity that AWS, Azure or Google gives our Pod.

The vendors' SDKs find that identity. Each is an optional extra, and is loaded at its first use. A login is made only
for that cloud's own hosts, and is kept until shortly before it expires. Callers must keep tenants from getting here.
"""

import base64
import logging
import re
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

import orjson

from gitopsd import http_client
from gitopsd.core.errors import SourceError
from gitopsd.core.reason import Reason
from gitopsd.core.syntax.duration import format_duration
from gitopsd.source.http import Login, RepositoryClient, Tls, body_of, is_token

T = TypeVar("T")

_RENEW_SECONDS = 300
_ASSUMED_LIFETIME = 600
"""Of credentials that do not say when they expire. botocore gives out none with less than ten minutes left."""
_MOST_LOGINS = 1000
_MAX_REPLY = 1 << 20

# A region has no digit in its first word, or `….s3-us-west-2.amazonaws.com`, which anybody can own, would pass.
_REGION = r"(?P<region>[a-z]{2,4}(-[a-z]+)+-[0-9]+)"
_AWS = r"(amazonaws\.(com|com\.cn|eu)|on\.aws)"
_PUBLIC_ECR = "public.ecr.aws"
_HOSTS = {
    ("aws", "registry"): rf"[0-9]{{12}}\.dkr[.-]ecr(-fips)?\.{_REGION}\.{_AWS}|public\.ecr\.aws",
    ("azure", "registry"): r"[a-z0-9.-]+\.azurecr\.(io|cn|us)",
    ("gcp", "registry"): r"([a-z0-9-]+\.)?gcr\.io|[a-z0-9-]+-docker\.pkg\.dev",
    ("aws", "Git server"): rf"git-codecommit(-fips)?\.{_REGION}\.{_AWS}",
    ("azure", "Git server"): r"dev\.azure\.com|[a-z0-9-]+\.visualstudio\.com",
    ("azure", "storage endpoint"): r"[a-z0-9]+\.blob\.core\.(windows\.net|chinacloudapi\.cn|usgovcloudapi\.net)",
    ("gcp", "storage endpoint"): r"storage\.googleapis\.com",
}
_AZURE_REGISTRIES = "https://containerregistry.azure.net/.default"
_AZURE_DEVOPS = "499b84ac-1321-427f-aa17-267ca6975798/.default"
_AZURE_STORAGE = "https://storage.azure.com/.default"
_GOOGLE_SCOPES = ("https://www.googleapis.com/auth/cloud-platform",)


class AwsKeys(NamedTuple):
    access_key: str
    secret_key: str
    token: str | None

    def __repr__(self) -> str:
        return "AwsKeys()"


@dataclass(repr=False)
class _Kept:
    value: Any = None
    expires_at: float = 0
    renewing: threading.Lock = field(default_factory=threading.Lock)


_kept: dict[Hashable, _Kept] = {}


def registry_login(provider: str, host: str, timeout: float) -> Login:
    """Returns a login for one of that cloud's registries, which must be sent to no other host and only over TLS.

    `provider` is aws, azure or gcp, and `host` is as in the registry's URL. Raises SourceError, also for a host that
    is not that cloud's.
    """
    own = _own_host(provider, "registry", host)
    if provider == "aws":
        region = own["region"] or _PUBLIC_ECR
        return Login(basic="Basic " + cached("aws", ("ecr", region), timeout, lambda: _ecr_token(region, timeout)))
    if provider == "azure":
        token = cached("azure", ("acr", own[0]), timeout, lambda: _acr_token(own[0], timeout))
        return _basic("00000000-0000-0000-0000-000000000000", token)
    return _basic("oauth2accesstoken", _google_token(timeout))


def storage_token(provider: str, endpoint: str, timeout: float, client_id: str = "") -> str:
    """Returns a bearer token for Azure's or Google's storage. `client_id` picks one of Azure's managed identities."""
    _own_host(provider, "storage endpoint", endpoint.removeprefix("https://"))
    return _azure_token(_AZURE_STORAGE, timeout, client_id) if provider == "azure" else _google_token(timeout)


def azure_devops_token(host: str, timeout: float) -> str:
    _own_host("azure", "Git server", host)
    return _azure_token(_AZURE_DEVOPS, timeout)


def code_commit_login(host: str, path: str, timeout: float) -> tuple[str, str]:
    """Returns a user name and a password for one repository of AWS CodeCommit. The password is a signature."""
    own = _own_host("aws", "Git server", host)
    keys = aws_keys(timeout)
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest

    request, now = AWSRequest("GIT", f"https://{own[0]}{path}"), f"{datetime.now(UTC):%Y%m%dT%H%M%S}"
    request.context["timestamp"] = now
    signer = SigV4Auth(keys, "codecommit", own["region"])
    signature = signer.signature(signer.string_to_sign(request, f"GIT\n{path}\n\nhost:{own[0]}\n\nhost\n"), request)
    return keys.access_key + (f"%{keys.token}" if keys.token else ""), f"{now}Z{signature}"


def aws_keys(timeout: float) -> AwsKeys:
    """Returns the keys to sign requests with. A signature does not give them away, so any host may be sent one."""

    def find() -> tuple[AwsKeys, float]:
        import botocore.exceptions
        import botocore.session

        if (found := botocore.session.Session().get_credentials()) is None:
            raise botocore.exceptions.NoCredentialsError
        frozen = found.get_frozen_credentials()
        return AwsKeys(frozen.access_key, frozen.secret_key, frozen.token), time.time() + _ASSUMED_LIFETIME

    return cached("aws", "keys", timeout, find)


def cached(provider: str, key: Hashable, timeout: float, renew: Callable[[], tuple[T, float]]) -> T:
    """Returns what `renew` last gave, until shortly before the time that it gave with it. `renew` may use an SDK."""
    if len(_kept) > _MOST_LOGINS:
        _kept.clear()
    kept = _kept.setdefault((provider, key), _Kept())

    def is_fresh() -> bool:
        return time.time() < kept.expires_at - _RENEW_SECONDS

    def renew_once() -> None:
        if not kept.renewing.acquire(timeout=timeout):
            raise TimeoutError
        try:
            if not is_fresh():
                kept.value, kept.expires_at = renew()
        finally:
            kept.renewing.release()

    if not is_fresh():
        for library in ("botocore", "azure", "msal", "google.auth"):
            logging.getLogger(library).setLevel(logging.CRITICAL)  # They log replies, which hold tokens.
        try:
            http_client.Client(timeout).run("cloud-login", renew_once)
        except Exception as error:  # Each SDK has errors of its own, and lets its libraries' through.
            if time.time() >= kept.expires_at:
                raise _failure(provider, error, timeout) from None
    value: T = kept.value
    return value


def azure_token_of(credential: Any, scope: str = _AZURE_STORAGE) -> tuple[str, float]:
    """Asks one of azure-identity's credentials for a token, and returns it with its end."""
    with credential:
        token = credential.get_token(scope)
    return _token(token.token), token.expires_on


def google_token_of(credentials: Any) -> tuple[str, float]:
    """Is like `azure_token_of`, for google-auth."""
    from google.auth.transport.requests import Request

    credentials.refresh(Request())
    end = credentials.expiry.replace(tzinfo=UTC).timestamp() if credentials.expiry else time.time() + _ASSUMED_LIFETIME
    return _token(credentials.token), end


def _own_host(provider: str, what: str, host: str) -> re.Match[str]:
    pattern = _HOSTS.get((provider, what))
    if match := pattern and re.fullmatch(pattern, host.lower().removesuffix(":443")):
        return match
    message = f"provider {provider}: {host} is not that cloud's {what}, and gets none of its logins; use a secretRef"
    raise SourceError(message, reason=Reason.AUTHENTICATION_FAILED)


def _failure(provider: str, error: Exception, timeout: float) -> SourceError:
    """An SDK's own message may quote a reply or a key, so only the error's type and code are shown."""
    if isinstance(error, ImportError):
        message = f"provider {provider} needs that cloud's SDK: install gitopsd with its extra '{provider}'"
        return SourceError(message, reason=Reason.PROGRAM_MISSING)
    if isinstance(error, TimeoutError):
        return SourceError(f"provider {provider} gave no login in {format_duration(timeout)}", reason=Reason.TIMEOUT)
    cause = error.message if isinstance(error, SourceError) else type(error).__name__
    reply = getattr(error, "response", None)
    said = str(reply.get("Error", {}).get("Code", "")) if isinstance(reply, dict) else ""
    if code := re.fullmatch(r"[A-Za-z.]{1,60}", said) or re.search(r"AADSTS[0-9]+", str(error)):
        cause += f": {code[0]}"
    return SourceError(f"provider {provider} gave no login ({cause})", reason=Reason.AUTHENTICATION_FAILED)


def _ecr_token(region: str, timeout: float) -> tuple[str, float]:
    import botocore.config
    import botocore.session

    service, region = ("ecr-public", "us-east-1") if region == _PUBLIC_ECR else ("ecr", region)
    config = botocore.config.Config(connect_timeout=timeout, read_timeout=timeout, retries={"max_attempts": 1})
    client = botocore.session.Session().create_client(service, region, config=config)
    try:
        data = client.get_authorization_token()["authorizationData"]
    finally:
        client.close()
    granted = data[0] if isinstance(data, list) else data
    return _token(granted["authorizationToken"]), granted["expiresAt"].timestamp()


def _azure_token(scope: str, timeout: float, client_id: str = "") -> str:
    def ask() -> tuple[str, float]:
        from azure.identity import DefaultAzureCredential, ManagedIdentityCredential

        return azure_token_of(
            ManagedIdentityCredential(client_id=client_id) if client_id else DefaultAzureCredential(), scope
        )

    return cached("azure", (scope, client_id), timeout, ask)


def _acr_token(host: str, timeout: float) -> tuple[str, float]:
    """The registry exchanges an Entra token for one of its own, a JWT."""
    form = {"grant_type": "access_token", "service": host, "access_token": _azure_token(_AZURE_REGISTRIES, timeout)}
    client = RepositoryClient(f"https://{host}", Tls(None, None), timeout)
    reply = client.run(lambda: client.post(f"https://{host}/oauth2/exchange", form, limit=_MAX_REPLY))
    token = _token(orjson.loads(body_of(reply))["refresh_token"])
    return token, float(orjson.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])


def _google_token(timeout: float) -> str:
    def ask() -> tuple[str, float]:
        import google.auth

        return google_token_of(google.auth.default(scopes=_GOOGLE_SCOPES)[0])

    return cached("gcp", "token", timeout, ask)


def _token(value: object) -> str:
    if not is_token(value):
        raise SourceError("its token cannot be sent in a header")
    return str(value)


def _basic(username: str, password: str) -> Login:
    return Login(basic="Basic " + base64.b64encode(f"{username}:{password}".encode()).decode())
