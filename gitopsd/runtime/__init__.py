"""The long-lived services that reconciles share. Nothing here knows what a reconcile does.

`Services` puts them together: the stored state, `Sources` (the artifact that each Source stands at), the
`ClusterRegistry` (clients, watches and health for each cluster and identity), the `RenderCache` with its
`InputResolver`, the `ClaimIndex` and a thread `Pool`. What belongs to one App lives in its `AppCache`; what Apps share
is counted in `Holds`, and closed when none needs it. The daemon's Manager and each one-shot command construct one
Services, and `gitopsd.reconcile` works with it.
"""
