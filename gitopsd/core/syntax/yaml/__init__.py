"""YAML and JSON text, read and written as kubectl understands it.

`reader.read_documents` reads manifests and configuration files into `Document`s, and `writer.write_documents` prints
objects. The reader tries `json_stream` first, and otherwise builds values from libyaml's `events`. `scalars` gives each
scalar the meaning that kubectl gives it, which differs from PyYAML's. A `Tally` bounds the memory that a file can take.
"""
