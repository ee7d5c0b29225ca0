"""Turns another tool's configuration into ours, and accounts for every object and field of it.

`reading` finds the objects. Each becomes an `InputObject`, which records the fields that a mapping has read, so that
the rest can be reported as lost. The `mapping` package of each tool, `flux` or `argocd`, turns them into the documents
of an `ImportResult`; it does no I/O. `printing` writes the documents and the report. `gitopsd import` calls a tool's
`convert` with an `ObjectReader`.
"""
