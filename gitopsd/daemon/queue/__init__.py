"""Work queues and timers, after client-go's workqueue.

A `WorkQueue` runs each key on one worker at a time, and merges the items that wait for it; its `Scheduler` picks
the next. `PerClusterQueue` is the Apps' queue, with separate workers for each cluster. `requests` has the items, and
`Timers` and `PushPacer` put keys on a queue later.
The Manager owns the queues, and the controllers work them.
"""
