"""The values on the way from a source to the objects that are ready to apply.

A source yields an `Artifact`. The `build` package reads it, along with any other `BuildInputs`, and returns a `Build`
of `Manifest`s. `desired.prepare` turns that into a `DesiredSet`, with the help of `normalize`. `restarts` then marks
the workloads whose configuration changed. `runtime.render` drives these steps, and caches the result.
"""
