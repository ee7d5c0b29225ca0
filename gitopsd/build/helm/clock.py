"""Makes a chart render as at a fixed moment, which shows what follows from the clock however coarse its format.

helm has no setting for the time, so the calls that read it are replaced in the text. Such a render is only compared
with others, and is never applied.
"""

import base64
import contextlib
import re
from typing import Any

from gitopsd.core.render.manifest import Build

MOMENTS = ("20091123 194738.123456", "20140417 101251.654321")
"""They differ in every part that a format can show. Digests of what they render are stored, so they never change."""

CALLS = rb"now|ago|(?:\$\w*)?(?:\.\w+)*\.Release\.Time"
"""`.Release.Time` is empty since Helm 3, and the date functions take the present for whatever is no time."""

# A template inside a quoted value has its own quotes and line breaks escaped.
_STRING = rb"""(?P<string>`[^`]*`|(?P<escape>\\{0,7})"(?:[^\n]*?[^\\\n])??(?P=escape)")"""
_TOKEN = re.compile(rb"\{\{|\}\}|" + _STRING + rb"|(?:(?<![\w.$])|(?<=\\[nrt]))(?P<call>" + CALLS + rb")(?!\w)")
_COMMENT = re.compile(rb"-?\s*/\*.*?(?:\*/|\Z)", re.DOTALL)


def _stand_ins(moment: str) -> dict[str, str]:
    """They have no quotes, so that they fit inside any string."""
    return {"now": f"(toDate (cat 20060102 150405) (cat {moment}))", "ago": f"print {moment.split()[0]}0"}


def at_moment(text: bytes, moment: str) -> bytes:
    """Replaces the calls in a template, or in values or any other file, since `tpl` can make a template of each."""
    if not moment:
        return text
    stand_ins, pieces, position = _stand_ins(moment), [], 0
    while (start := text.find(b"{{", position)) >= 0:
        comment = _COMMENT.match(text, start + 2)
        start = comment.end() if comment else start + 2
        pieces.append(text[position:start])
        position = start
        for token in _TOKEN.finditer(text, start):
            found = token[0]
            if token["call"]:
                found = stand_ins["ago" if found == b"ago" else "now"].encode()
            elif token["string"]:
                found = at_moment(found, moment)
            pieces += [text[position : token.start()], found]
            position = token.end()
            if token[0] == b"}}":
                break
    return b"".join([*pieces, text[position:]])


def restore_calls(build: Build, moment: str) -> None:
    """Puts the calls back where a text only passed through the chart, such as a template for Alertmanager."""

    def restored(text: str) -> str:
        for call, stand_in in _stand_ins(moment).items():
            text = text.replace(stand_in, call)
        return text

    def visit(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: visit(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(visit, value))
        if not isinstance(value, str):
            return value
        with contextlib.suppress(ValueError):
            plain = base64.b64decode(value, validate=True).decode()
            return value if restored(plain) == plain else base64.b64encode(restored(plain).encode()).decode()
        return restored(value)

    for manifest in build.manifests:
        manifest.body.update(visit(manifest.body))
