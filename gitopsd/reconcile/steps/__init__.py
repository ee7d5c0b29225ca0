"""The steps of a rollout: applying a stage, running hooks, waiting for health, and pruning.

`core.release.rollout` puts them in order, and `phases.rollout` takes them.
"""
