"""The driver for a Source with `compose`, whose files are copies from other Sources.

`copying` carries out the copies on a `layout`, a tree that points into the other Sources' artifacts and so holds
almost no contents. `driver` has the `ComposedDriver`, which `runtime.sources` opens, and names the revisions.
"""
