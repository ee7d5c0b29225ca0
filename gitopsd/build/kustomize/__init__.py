"""Builds directories that have a kustomization, by running the real kustomize on a copy of just their inputs.

`references` lists what one file names, and `scan` follows those references through the repository. `workspace` writes
the files to a temporary directory, with remotes and charts made local. `render` has the builder and runs kustomize.
`overlay` applies an App's own patches and the like to any kind of build. The builder calls those last two.
"""
