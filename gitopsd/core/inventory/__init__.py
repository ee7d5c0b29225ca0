"""What gitopsd stores about an App, and the rules that read and change it.

An `Inventory` has a `Record` for each object that the App may have made, along with its `history` of revisions and its
`strip_log`. `records` says how a write changes a record, and `prune` what becomes of an object that has left Git.
`reconcile` applies these rules, and `state` keeps the result in the cluster.

An object is recorded before it is created, and until it is confirmed gone, so that no crash can lose track of it.
"""
