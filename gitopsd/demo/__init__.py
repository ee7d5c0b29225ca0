"""`gitopsd demo`: a tour of the real daemon on the sandbox's control plane.

`stage.Stage` sets up the repository of `sample` and runs the daemon as a child process. `tour.STEPS` are the steps,
each of which checks its effect on the cluster. The command in `cli` runs them and prints what they report.
"""
