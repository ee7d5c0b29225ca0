"""The addresses of buckets. The checks raise ValueError, and never quote their input, which may hold a key."""

import re
from urllib.parse import quote, unquote

_URL = re.compile(r"s3://([A-Za-z0-9$][A-Za-z0-9._-]{1,221})(?:/([^\x00-\x20\x7f@?#]{0,3072}))?", re.IGNORECASE)
_ENDPOINT = re.compile(r"(https?://)?(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9][\w.-]*)(:[0-9]{1,5})?(/[\w./-]*)?", re.ASCII)


def validate_bucket_url(url: str) -> str:
    if (match := _URL.fullmatch(url.strip())) is None:
        raise ValueError("write s3://BUCKET or s3://BUCKET/PREFIX, with no login; percent-encode '@', '?' and spaces")
    return "s3" + match[0][2:]


def bucket_url(bucket: str, prefix: str) -> str:
    return f"s3://{bucket}/{quote(prefix)}" if prefix else f"s3://{bucket}"


def bucket_and_prefix(url: str) -> tuple[str, str]:
    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    return bucket, unquote(prefix)


def validate_endpoint(endpoint: str) -> str:
    if endpoint and (len(endpoint) > 1024 or not _ENDPOINT.fullmatch(endpoint)):
        raise ValueError("write HOST, HOST:PORT or an HTTP(S) URL, with no login and no query")
    return endpoint.rstrip("/")
