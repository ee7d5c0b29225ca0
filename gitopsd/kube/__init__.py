"""Talks to Kubernetes API servers, in plain JSON.

Callers are handed a `ClusterClient`. Its `Reader` and `Writer` (in `client`) have the verbs, its `Discovery` maps kinds
to resources, and its `Context` says how long the work may go on. Every request passes through `Transport`, which
retries it, waits for its turn at the `limiter`, and goes through `connection`, which holds the credentials and the
sockets. `informer` keeps lists up to date by watching. Failures are the `ApiError` and `UnreachableError`
of `errors`.

`runtime` builds the clients. `ssa`, `state` and `report` use them, as do the packages above those.
"""
