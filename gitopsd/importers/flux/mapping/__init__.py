"""Maps Flux's objects to our documents, with no I/O.

`sources`, `kustomizations`, `releases` and `alerts` each map one kind of object to a spec, and look up the objects that
it refers to in the `FluxInstallation`. `charts` adds where a release's chart comes from. `Conversion` runs them over a
whole installation, and names and links the documents. `flux.convert` calls it.
"""
