"""What a diff says about one object.

`ObjectPlan` is the write that the object needs: `ssa.diff` makes it, `ssa.apply` carries it out, and `reconcile`
records it. `LiveObject` is the summary of a live object that the caches keep in place of the whole. `Fight` spaces out
the repairs of an object that another writer keeps changing.
"""
