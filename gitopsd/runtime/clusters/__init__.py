"""What is known of each cluster from lists and watches.

The `ClusterRegistry` keeps one `ClusterCache` for each cluster and identity. That has the `LiveCache` of the objects
that we manage, the `References` that builds read, the `Autoscalers` and a `HealthTracker`. Reconciles read them, and
the daemon hears of their changes through `Listeners`.
"""
