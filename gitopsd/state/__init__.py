"""What gitopsd stores in its state namespace, and the formats of it.

`Installation` is the identity and the digest key, in a Secret. `Inventories` has what each App has deployed, and
`Commits` what each Source was at, both in ConfigMaps. `Leases` is for the daemon's election. `runtime.Services` opens
the first three. Every stored format stays readable; see `format.VERSION`.
"""
