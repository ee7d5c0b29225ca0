"""Reads an object's health from its status, in the words of kstatus.

`rules.health_status_of` is the entry point, and returns a `HealthStatus`. It looks at one object alone. The tracker in
`runtime.clusters.health` adds what takes several: `pods` tells it why a Pod cannot run, and which workload waits for
that Pod. `outcome` is what remains of a Job's health once the Job is gone. To add a rule for a kind, add a function to
the table at the end of `rules`.
"""
