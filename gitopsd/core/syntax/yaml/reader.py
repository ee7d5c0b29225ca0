"""Reads the bytes of a file into documents, with the values that kubectl would read from them."""

import codecs
import re
from itertools import islice

from yaml import CBaseLoader
from yaml.error import MarkedYAMLError
from yaml.reader import ReaderError

from gitopsd.core.limits import MAX_FILE_BYTES, format_size
from gitopsd.core.syntax.yaml.document import Document, Duplicate, YamlError, YamlLimitError, nested_too_deeply
from gitopsd.core.syntax.yaml.events import ValueBuilder
from gitopsd.core.syntax.yaml.json_stream import read_json_stream
from gitopsd.core.syntax.yaml.tally import Tally

__all__ = ["Document", "Duplicate", "YamlError", "decode_text", "lines_up_to", "read_documents"]

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_HINTS = (
    (r"^(<{7}|={7}|>{7})", "resolve the merge conflict"),
    (r"^```", "remove the Markdown code fence"),
    (r"^ *\xa0|:\xa0", "replace the no-break space with an ordinary one"),
    (r"^ *\t", "indent with spaces, not tabs"),
    (r"^\s*//", "JSON has no comments, and YAML's start with #"),
    (r"\{\{", "is this an unrendered {{ template }}?"),
)


def decode_text(data: bytes, *, max_bytes: int = MAX_FILE_BYTES) -> str:
    """Returns the text of a UTF-8, UTF-16 or UTF-32 file, with `\\n` line ends and no byte order mark."""
    if len(data) > max_bytes:
        raise YamlLimitError(f"the file is larger than the limit of {format_size(max_bytes)}", 1)
    encoding = _encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, errors="replace").count("\n") + 1
        raise YamlError(f"the text is not valid {encoding.upper()}; save the file as UTF-8", line) from None
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    # Files that were joined into one keep each part's mark.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n")


def read_documents(
    data: bytes, *, max_bytes: int = MAX_FILE_BYTES, tally: Tally | None = None, ends_last_line: bool = True
) -> list[Document]:
    """Returns the documents of a YAML or JSON file, less the empty ones. Raises YamlError."""
    text = decode_text(data, max_bytes=max_bytes)
    tally = tally or Tally()
    if (documents := read_json_stream(text, tally)) is not None:
        return documents
    # kubectl ends the last line too, which decides whether a final block scalar ends in a line break.
    # kustomize does not.
    source = text.encode() + (b"" if text.endswith("\n") or not ends_last_line else b"\n")
    del text  # One emoji makes it four times the size of the file.
    try:
        return ValueBuilder(CBaseLoader(source).get_event, tally).documents()
    except MarkedYAMLError as error:
        raise _syntax_error(error, source) from None
    except ReaderError as error:
        raise YamlError(str(error.reason), source.count(b"\n", 0, error.position) + 1) from None
    except UnicodeDecodeError:
        raise YamlError("a tag is not valid UTF-8; put text that starts with ! in quotes", 1) from None


def lines_up_to(text: str, line: int, count: int) -> list[str]:
    """Returns the `count` lines that end with this one. Splitting a whole file could take many times its size."""
    return [found[0] for found in islice(re.finditer("^.*", text, re.MULTILINE), max(line - count, 0), line)]


def _encoding_of(data: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return encoding
    if len(data) >= 2 and (data[0] == 0) != (data[1] == 0):
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    return "utf-8"


def _syntax_error(error: MarkedYAMLError, source: bytes) -> YamlError:
    """Words libyaml's error, with a hint at a likely cause.

    Its `problem` and `context` are fixed phrases, so they hold nothing of the file.
    """
    last_line = source.count(b"\n") + (not source.endswith(b"\n"))
    line = min(error.problem_mark.line + 1, last_line) if error.problem_mark else 1
    # Newer versions look ahead far enough to meet a limit of their own before ours.
    if "nesting depth" in str(error.problem):
        return nested_too_deeply(line)
    message = f"invalid YAML: {error.problem}"
    if error.context and error.context_mark:
        start = error.context_mark.line + 1
        message += f" {error.context}" + (f" that starts on line {start}" if start < line else "")
    nearby = "\n".join(lines_up_to(source.decode(), line, 3))
    hint = next((hint for pattern, hint in _HINTS if re.search(pattern, nearby, re.MULTILINE)), None)
    return YamlError(f"{message}; {hint}" if hint else message, line)
