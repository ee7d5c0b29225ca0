"""The driver for `s3://` Sources, which shows the objects of a bucket as files.

`driver` lists the bucket, names the revision and downloads what has changed. It talks to a `store.Store`, of which
there is one for each API: `s3`, and `azure` and `google` for those values of `provider`.
"""
