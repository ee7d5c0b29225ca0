"""The phases of a reconcile, in order: `load`, `render`, `diff`, `rollout`, `status` and `save`.

Each takes what it uses and returns a value. A phase that is cut short returns what it had so far along with the error,
so that the status and the inventory still show what was done.
"""
