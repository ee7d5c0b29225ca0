"""Parsers for the small languages that users write: durations, schedules, URLs, version ranges, pointers and YAML.

Each module stands for one format, and knows nothing of Apps or clusters. Where another tool defines the format, the
module reads it as that tool does. Bad input raises ValueError with a message for the user, so `core.spec` can use the
`check` and `validate` functions as validators; `yaml` raises `YamlError`.
"""
