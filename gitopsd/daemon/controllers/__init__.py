"""The workers of the leader. The Manager constructs them once the stored state is open.

`SourceController` polls the Sources and queues the Apps that a new commit concerns, as `Followers` decides.
`AppController` takes Apps off that queue, asks the `Predicates` whether a reconcile is needed, and runs it. It leaves
removed Apps to the `FinalizerController`, and Apps that change shards to the `ShardHandover`. `StatusController` writes
the status of custom resources.
"""
