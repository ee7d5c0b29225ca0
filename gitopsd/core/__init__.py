"""The rules and values of gitopsd, with no I/O, clock or logging. Every other package builds on this one.

From the bottom up: `syntax` parses text formats, `objects` names Kubernetes objects, and `spec` models the user's
configuration. `fields` knows who owns which field, and `health` reads an object's status. `status` sums up an App, and
`masking` hides secret values. `render` turns a build into desired objects, `plan` describes the write that one of them
needs, and `inventory` is what we store about an App. On top, `release` orders a rollout, `fleet` holds the whole
configuration, `appset` generates Apps, `random_values` keeps a chart's random values still, and `helm` has the rules of
a Helm release.
"""
