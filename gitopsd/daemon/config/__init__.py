"""Keeps the daemon's configuration current, on a standby too.

Each `Provider` follows one origin of documents: `FileProvider` the files, and `CustomResourceProvider` our custom
resources. The `ConfigStore` merges their documents, expands the AppSets, picks this shard's Apps and publishes one
immutable Configuration. The Daemon owns the store, and its Manager subscribes to it.
"""
