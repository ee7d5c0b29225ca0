"""The long-running process behind `gitopsd run`.

`Daemon` follows the configuration, stands for election and answers the HTTP API. While it leads it has one `Manager`,
which opens the stored state and runs the controllers. A commit goes from the poll timer through
`controllers/source.py` and `controllers/app.py` to `gitopsd.reconcile`.
"""
