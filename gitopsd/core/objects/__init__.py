"""What gitopsd knows about Kubernetes objects and the API, without asking a cluster.

`identity` has the names used everywhere: `ObjectId` for an object, `Key` for an App or Source, and `Owner` for the
labels that tie the two. `Resource` says where a kind is served, and `ApiStatus` interprets a refused request. `kinds`
and `hooks` give an object its place in a rollout, `workloads` finds what Pods read, and `Digester` makes the keyed
digests that we store. Nearly every package imports these.
"""
