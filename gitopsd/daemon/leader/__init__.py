"""Decides which of a shard's daemons may write.

`Election` takes and renews the Lease. `Leadership` starts a Manager when it is won and ends it when it is lost. The
Daemon owns one of each for its whole life. While another daemon leads, `standby` keeps this one's cache warm.
"""
