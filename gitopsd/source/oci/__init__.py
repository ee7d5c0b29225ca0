"""OCI registries. `client.Registry` reads one repository's tags, manifests and blobs, and answers the registry's
challenges for a login. It knows nothing about what is stored there; `source.helm` uses it for charts.
"""
