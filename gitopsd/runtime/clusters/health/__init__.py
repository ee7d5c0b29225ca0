"""Tells the health of live objects.

The rules are in `gitopsd.core.health`. The `HealthTracker` adds what needs a cluster: objects that are not ours, CEL
expressions, and the Pods behind a workload. Reconciles and the daemon's status cache ask it.
"""
