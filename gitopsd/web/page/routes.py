"""Serves the page from memory. Its files hold no data, so they need no token."""

import hashlib
from importlib import resources

from fastapi import APIRouter, Request, Response

from gitopsd.core.errors import NotFoundError

_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    # Asking each time keeps a browser from mixing the modules of two releases.
    "Cache-Control": "no-cache",
}


def page_routes() -> APIRouter:
    router = APIRouter(include_in_schema=False)
    directory = resources.files("gitopsd.web.page") / "static"
    files = {file.name: file.read_bytes() for file in directory.iterdir() if _suffix(file.name) in _MEDIA_TYPES}
    index = _with_preloads(files.pop("index.html"), [name for name in sorted(files) if name.endswith(".js")])

    @router.api_route("/", methods=["GET", "HEAD"])
    async def page(request: Request) -> Response:
        return _reply(request, "index.html", index)

    @router.api_route("/static/{name}", methods=["GET", "HEAD"])
    async def page_file(request: Request, name: str) -> Response:
        if name not in files:
            raise NotFoundError("the page has no such file")
        return _reply(request, name, files[name])

    return router


def _suffix(name: str) -> str:
    return name.rpartition(".")[2]


def _with_preloads(index: bytes, modules: list[str]) -> bytes:
    """Otherwise each level of imports costs a round trip, which is slow through a port-forward."""
    links = "\n".join(f'<link rel="modulepreload" href="static/{name}">' for name in modules)
    return index.replace(b"<!-- modules -->", links.encode())


def _reply(request: Request, name: str, content: bytes) -> Response:
    tag = f'"{hashlib.sha256(content).hexdigest()[:20]}"'
    headers = _HEADERS | {"ETag": tag}
    if tag in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type=_MEDIA_TYPES[_suffix(name)])
