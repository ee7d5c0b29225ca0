"""Runs Flux's resources in place of Flux's controllers, for `run --flux`. docs/flux.md describes what users see.

Every replica has a `FluxProvider`. It watches the resources (`resources`) and Flux's own controllers (`controllers`),
and gives the ConfigStore the documents that `config.flux` makes of them. The leader also has a `FluxController`, which
does all that is written to those resources: finalizers, the answers to reconcile requests, and each kind's `status`.
"""
