"""The rules by which a revision is released: which one an App is at, what a reconcile may do, and in what order.

`target.select_target` picks the revision for a `Request`, `rollout.next_step` orders the steps, and `dependencies` and
`sync_windows` say what holds a new revision back. `gitopsd.reconcile` carries their decisions out.
"""
