"""The commands that run without a daemon: `sync` and `plan` in `commands`, `build` in `offline`, and `owners`.

`gitopsd.cli` calls them. Each opens its own `Services` and closes them when it is done. `runner.Runner` stands in for
the daemon's queue, and calls the same `reconcile`. `plan_recursive` follows a change through the Apps that others
deploy, for `plan --recursive` and `plan --flux`.
"""
