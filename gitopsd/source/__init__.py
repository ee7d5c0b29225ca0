"""Fetches what Apps are built from, and presents a Source as an artifact: the read-only file tree of one revision.

`driver` has the `SourceDriver` interface and picks the driver for a Source: `git`, or `empty` for an App without one.
`local` makes an artifact of a working directory, and `filtered` applies ignore rules to any artifact. A build may need
more than its Source: `helm` fetches charts, using the registry client in `oci`, and `http` downloads single files.

`runtime` is the main caller. Failures are SourceErrors.
"""
