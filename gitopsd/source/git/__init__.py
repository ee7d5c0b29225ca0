"""The driver for Git Sources. It runs the real git on a bare repository in the disk cache, and never checks out.

`Repository` is the driver, which `source.driver` opens for a Source and `runtime` for a remote kustomize base. A fetch
goes through these modules in order:

- `credentials` turns the Source's Secret into git's settings, with `ssh` and `github_app` for those two kinds of login.
- `remote` lists the remote's refs and picks the one that the Source follows.
- `mirror` downloads the commit into the bare repository, which `cache` locks, checks and compacts.
- `verification` checks the commit's or the tag's signature.
- `commit_artifact` presents the commit as an artifact, reading through `objects`, and `submodules` adds its submodules.

Every git process is started by `git_program`.
"""
