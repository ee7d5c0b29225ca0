"""OCI registries, and the artifacts in them as Sources.

`client.Registry` reads one repository's tags, manifests and blobs, and answers the registry's challenges for a login.
It knows nothing about what is stored there; `source.helm` uses it for charts. `repository` is the driver of a Source,
and `access` reads that Source's Secrets. `cosign` verifies an artifact or a chart, by the signatures that `signatures`
finds; `keyless` has the cosign program judge those that no key of ours made.
"""
