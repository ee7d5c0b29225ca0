"""Reads and validates documents: Sources, Apps, AppSets and Notifiers.

`ConfigFiles` and `UrlConfig` load a whole `Configuration`, or explain every mistake with its file and line.
`resources` adds documents that come from custom resources, and `AppSets` adds the Apps that AppSets generate. The
JSON Schema and the CustomResourceDefinitions are made from the same models. The CLI calls this package once, and the
daemon's ConfigStore at every change.
"""
