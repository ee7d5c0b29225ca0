"""Runs one target under atheris: `python -m tests.fuzz.engine MODULE TARGET DIRECTORY [libFuzzer's flags]`.

It goes on after a failure, and keeps the shortest input for each place that raised.
"""

import copy
import importlib
import json
import random
import sys
import traceback
from pathlib import Path

import atheris

_ODD_VALUES = [None, True, 0, -1, 2**63, 1e300, 0.5, "", " ", "a", "\0", "é\n", "9" * 5000, "..", "/", "[", [], {}]
_ODD_VALUES += [[None], [[]], [{}], [1], ["a"], {"a": None}, {"name": 1}, {"name": []}, "{{.a}}", "${A}", "*"]

with atheris.instrument_imports(include=["gitopsd", "tarfile"]):
    from gitopsd.core.syntax.yaml.reader import YamlError, read_documents
    from tests.fuzz.target import TARGETS

    importlib.import_module(sys.argv[1])  # Instrumenting is slow, so only what this target needs.


def _places(node):
    for step in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, step
        if isinstance(node[step], (dict, list)):
            yield from _places(node[step])


def _documents(data):
    try:
        return json.loads(b"[%b]" % data.replace(b"}\n{", b"},{"))
    except (ValueError, RecursionError):
        try:
            return [document.value for document in read_documents(data)]
        except YamlError:
            return []


def _change_bytes(text):
    data = text.encode(errors="replace")
    return atheris.Mutate(data, len(data) + 32).decode(errors="replace")


def _change_a_value(data, longest, seed):
    chance = random.Random(seed)
    if chance.random() < 0.1 or not (places := list(_places(documents := _documents(data)))):
        return atheris.Mutate(data, longest)
    (node, step), (other, other_step) = chance.choices(places, k=2)
    match chance.randrange(8):
        case 0:
            del node[step]
        case 1:
            node[step] = copy.deepcopy(other[other_step])
        case 2 if isinstance(node, list):
            node.append(copy.deepcopy(node[step]))
        case 2:
            node[_change_bytes(step)] = node.pop(step)
        case 3 | 4 | 5 if isinstance(node[step], str):
            node[step] = _change_bytes(node[step])
        case _:
            node[step] = chance.choice(_ODD_VALUES)
    return "\n".join(map(json.dumps, documents)).encode()[:longest]


def main(name, directory, *flags):
    target, corpus, findings = TARGETS[name], Path(directory, "corpus"), Path(directory, "findings")
    for path in (corpus, findings):
        path.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate([*target.seeds, *map(Path.read_bytes, target.findings())]):
        (corpus / f"seed-{number}").write_bytes(seed)

    def run(data):
        try:
            target.check(data)
        except Exception as error:
            frame = [frame for frame in traceback.extract_tb(error.__traceback__) if "/lib/" not in frame.filename][-1]
            path = findings / f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
            if not path.exists() or len(data) < path.stat().st_size:
                path.write_bytes(data)

    mutation = {"custom_mutator": _change_a_value} if target.takes_documents else {}
    atheris.Setup([sys.argv[0], str(corpus), f"-artifact_prefix={findings}/", *flags], run, **mutation)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[2:])
