"""Fetches what Apps are built from, and presents a Source as an artifact: the read-only file tree of one revision.

`driver` has the `SourceDriver` interface and picks the driver for a Source: `git`, `oci`, `bucket`, `published` for an
archive at a URL, or `empty` for an App without one. `composed` copies files from other Sources. `local` makes an
artifact of a working directory, and `selection` and `filtered` hide what a Source leaves out. `logins` reads Secrets,
and `cloud` logs in with the Pod's identity. A build may need more than its Source: `helm` fetches charts, using the
registry client in `oci`, and `http` downloads single files.

`runtime` is the main caller. Failures are SourceErrors.
"""
