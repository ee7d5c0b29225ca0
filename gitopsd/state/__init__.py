"""What gitopsd stores in its state namespace, and the formats of it.

`Installation` is the identity and the digest key, in a Secret. `Inventories` has what each App has deployed, and
`Commits` what each Source was at, both in ConfigMaps. `Leases` is for the daemon's election. `runtime.Services` opens
the first three, and in a daemon a `StateWatch` of them, so that what is lost can be stored again from memory.
`HelmStorage` is apart: it has Helm's own records, beside the release that they are about.
Every stored format stays readable; see `format`.
"""
