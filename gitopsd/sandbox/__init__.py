"""A real Kubernetes control plane on loopback, for the demo, the tests and the benchmarks.

`cluster.Sandbox` starts and stops it. `tools` finds or installs the programs, `credentials` and `scratch` provide keys,
ports and a directory, and `kubelet` stands in for a node, with `pods` deciding how each Pod fares. The sandbox talks to
its API server through its own `client`, so that a fault in `gitopsd.kube` cannot hide itself.
"""
