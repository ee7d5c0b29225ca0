"""The fleet as a whole: which documents are in force, which shard has each App, and their status as resources.

`Configuration` is the main type. `gitopsd.config` makes it, and the daemon and the one-shot commands read it.
"""
