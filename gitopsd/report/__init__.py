"""Tells the outside world what has happened: logs, Prometheus metrics, Kubernetes Events and notifications.

After each reconcile, the daemon and `gitopsd sync` make a `StatusTransition`, which says what is new, and give it to
`log_transition` and `Events`. The daemon also feeds `Metrics` and `Notifications` (notifying/). The command line sets
up the logs with logs.py. Events and notifications are queued, so a slow receiver never holds up a reconcile.
"""
