"""The rules of an App that is a Helm release (`helm.lifecycle: release`).

`record` reads Helm's record of a revision, and `recording` makes one. `numbering` says which revision a build is to
Helm, `takeover` whether someone else's record has deployed it already, and `remediation` what follows a failure.
`snapshots` describes a record as a HelmRelease's status does. The render cache and the reconcile call these, and
`state.helm_storage` keeps the records.
"""
