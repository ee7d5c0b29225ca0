"""Replaces `${VARIABLE}` in built manifests, as an App's `postBuild` asks.

`expressions` parses and evaluates one text, `fields` gives the result the type that its field needs, and `objects`
walks the manifests. `text` substitutes in their YAML instead, as Flux does, and `masks` tells what must be masked
afterwards. The builder calls `objects.substitute` as a render's last step.
"""
