"""Builds the connection pool with kubectl's rules for proxies and TLS, where those of the kubernetes package differ."""

import contextlib
import os
import ssl
from typing import Any
from urllib.parse import unquote

import urllib3
from kubernetes.client.rest import RESTClientObject
from urllib3.connection import HTTPSConnection
from urllib3.util import Url, create_urllib3_context, make_headers, parse_url, resolve_cert_reqs

from gitopsd.core.errors import ConfigError
from gitopsd.core.syntax import proxy_variables


def pool_for(configuration: Any, named_proxy: str | None) -> urllib3.HTTPConnectionPool:
    """Takes the kubernetes package's Configuration, and writes the chosen proxy into it."""
    proxy = proxy_for(configuration.host, named_proxy)
    configuration.proxy = proxy._replace(auth=None).url if proxy else None
    configuration.no_proxy = ""  # `proxy_for` has applied it already.
    if proxy and proxy.auth:
        configuration.proxy_headers = make_headers(proxy_basic_auth=unquote(proxy.auth))
    pool: urllib3.HTTPConnectionPool
    pool = RESTClientObject(configuration).pool_manager.connection_from_url(configuration.host)
    if isinstance(pool, urllib3.HTTPSConnectionPool):
        pool.ConnectionCls = _Connection
    return pool


def proxy_for(server: str, named: str | None) -> Url | None:
    """`named` is the kubeconfig's `proxy-url`, which no environment variable overrides."""
    if not (text := named or proxy_variables.proxy_for(server, os.environ)):
        return None
    with contextlib.suppress(ValueError):
        proxy = parse_url(text if "://" in text else f"http://{text}")
        if proxy.host and proxy.scheme in ("http", "https"):
            return proxy
    # The proxy's URL is not quoted, as it may hold a password.
    raise ConfigError(f"the proxy for {server} must be an http:// or https:// URL")


def verify_as_go_does(context: ssl.SSLContext) -> None:
    """Go trusts an intermediate CA as it stands. It also accepts the CAs of older EKS and GKE clusters, which lack
    extensions that are demanded by default from Python 3.13 on.
    """
    context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN


class _Connection(HTTPSConnection):
    """An HTTPS connection that verifies certificates as Go does."""

    def connect(self) -> None:
        # Each connection has its own context, and so reads rotated certificates from their files.
        context = create_urllib3_context(cert_reqs=resolve_cert_reqs(self.cert_reqs))
        verify_as_go_does(context)
        if not self.ca_certs:
            context.load_default_certs()
        self.ssl_context = context
        super().connect()
