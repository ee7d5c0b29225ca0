"""Decrypts files that were encrypted with SOPS, by running the real sops.

`decrypt` recognises such files and tells which values in them are secret. The plain, kustomize and Helm recipes call it
on the files that they read. `keys` finds the keys in an App's Secret, and `program` runs sops.
"""
