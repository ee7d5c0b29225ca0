"""The routes of the API and of the probes, in one module for each group. `web.application` includes them.

A route under /api/v1 lists two dependencies: `allowed_to`, with its verb, and `takes`, with its query parameters. It
checks its options, and then has a `Lane` call the `Backend` and build the reply's model off the event loop. The names
and docstrings of routes are published in /openapi.json.
"""
