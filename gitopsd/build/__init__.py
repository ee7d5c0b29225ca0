"""Turns an App and an artifact of its Source into Kubernetes manifests.

A build has two steps. The scan finds the files that the build needs, through a `Tree` that records every path it looks
at. It runs no program, and yields `Recipe`s and the build's key. The render runs those recipes, with kustomize, helm
and sops where needed, and then substitutes variables. Whatever a render needs besides the artifact, it asks of
`BuildInputs`, which records that too.

`builder` is the entry point, and has the table of `Builder`s. The runtime's render cache, `gitopsd build` and the Flux
importer call it.
"""
