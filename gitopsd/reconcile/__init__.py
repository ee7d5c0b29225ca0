"""Reconciles one App, once.

Start at `reconciler.reconcile`. It takes a `Request` and the artifact at the head of the App's Source, runs the phases
in `phases/`, and returns a `ReconcileResult`. The daemon's App controller calls it, and so do `sync` and `plan`.
Beside it stand the other things that are done to one App: `overrides` stores a person's decisions, `finalize` deletes
the objects of an App that was removed, and `inspect` explains one object's fields.
"""
