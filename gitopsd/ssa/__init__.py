"""Server-side apply for one object at a time: work out what must change, write it, delete it, or explain it.

`diff.object.diff_object` compares a desired object with the cluster and returns an `ObjectPlan`. It uses the read-only
client, so `plan` and `sync` share it. `apply.Applier` carries that plan out, and `delete.delete` removes an object.
Every write is guarded by the UID and resourceVersion of the read that it rests on. `owners` explains an object field by
field, and `contents` finds objects across kinds. The `reconcile` package calls all of them, and `gitopsd owners` calls
`owners`. The pure rules that they follow are in `core.fields`, which also defines the words used here.
"""
