"""Finds the line of a value in a file. That takes a second parse, so it is done only for an error."""

import re
from functools import cached_property
from itertools import islice

import yaml

from gitopsd.core.limits import MAX_DOCUMENT_VALUES
from gitopsd.core.syntax.pointer import Location
from gitopsd.core.syntax.yaml.reader import YamlError, decode_text, lines_up_to

# Pasting leaves these behind, and the parser describes them poorly.
_ADVICE = {
    r"^ *\t": "indent with spaces, not tabs",
    r"^\s*```": "remove the Markdown fence",
    r"\xa0": "replace the non-breaking space with a plain one",
}


class Lines:
    def __init__(self, data: bytes) -> None:
        self._data = data

    @cached_property
    def _roots(self) -> dict[int, yaml.Node]:
        # Tabs may indent JSON but not YAML.
        text = decode_text(self._data).replace("\t", " ")
        try:
            # Nodes take ten times the memory of values, so in a huge file the document's own line has to do.
            if next(islice(yaml.parse(text, yaml.CBaseLoader), 2 * MAX_DOCUMENT_VALUES, None), None):
                return {}
            return {root.start_mark.line + 1: root for root in yaml.compose_all(text, yaml.CSafeLoader)}
        except yaml.YAMLError:  # such as several JSON values in a row
            return {}

    def advice(self, line: int) -> str:
        """Returns an ending for a syntax error's message. The cause is often one line before the error."""
        try:
            nearby = lines_up_to(decode_text(self._data), line, 2)
        except YamlError:
            return ""
        return "".join(f"; {advice}" for sign, advice in _ADVICE.items() if any(re.search(sign, at) for at in nearby))

    def find(self, document_line: int, location: Location) -> int:
        """Returns the line of the deepest part of the location that the document has."""
        line, node = document_line, self._roots.get(document_line)
        for step in location:
            if isinstance(node, yaml.MappingNode):
                pairs = [(key, value) for key, value in node.value if key.value == step]
            elif isinstance(node, yaml.SequenceNode) and isinstance(step, int):
                pairs = [(item, item) for item in node.value[step : step + 1]]
            else:
                break
            if not pairs:
                break
            start, node = pairs[-1]
            line = start.start_mark.line + 1
        return line
