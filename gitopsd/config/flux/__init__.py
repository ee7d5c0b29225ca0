"""Maps Flux's objects to our documents, with no I/O.

`sources`, `kustomizations` and `releases` each map one kind of object to a spec, and look up the objects that it refers
to in the `FluxInstallation`. `charts` adds where a release's chart comes from. `in_place` runs them for `--flux`, and
`importers.flux` for an import.
"""
