"""The demo's commentary."""

import contextlib
from collections.abc import Iterator

from gitopsd.cli.view import output, progress, reports
from gitopsd.cli.view.output import Line, paragraph
from gitopsd.core.objects.identity import Json


class Narration:
    """Speaks as the tour goes, or keeps quiet and ends with one JSON document."""

    def __init__(self, as_json: bool, steps: int) -> None:
        self._as_json = as_json
        self._total = steps
        self._steps: list[Json] = []

    @contextlib.contextmanager
    def setting_up(self) -> Iterator[None]:
        self._write(paragraph(0, "gitopsd on a real etcd, kube-apiserver and kube-controller-manager", "bold"))
        self._write(paragraph(0, "All on loopback. No container runs: a stand-in kubelet marks Pods ready.", "dim"))
        with progress.shown(not self._as_json) as advance:
            advance("Starting the control plane", 0, 0)
            yield

    def begin(self, title: str) -> None:
        self._steps.append({"title": title})
        self._write([[], [(f"{len(self._steps)}/{self._total} ", "dim"), (title, "bold")]])

    def did(self, command: str) -> None:
        self._write([_command(command)])

    def quote(self, text: str) -> None:
        self._write(paragraph(4, text, "dim"))

    def report(self, apps: list[Json], *, planned: bool) -> None:
        self._write([[("    ", ""), *line] for line in reports.listing(apps, planned=planned) if line])

    def saw(self, evidence: str) -> None:
        self._steps[-1]["saw"] = evidence
        self._write([[("    ok: ", "bold green"), (evidence, "green")]])

    def end(self, suggestions: list[str], page: str, staying: bool) -> None:
        if self._as_json:
            output.write_json({"steps": self._steps, "try": suggestions, "page": page})
        lead = "Try these in another terminal:" if staying else "While the demo stays up, you can try:"
        last = "Ctrl-C stops it all." if staying else "It stops now; on a terminal and without --once, it stays up."
        verdict = [(f"All {len(self._steps)} steps happened. ", "bold green"), (lead, "bold")]
        address = [("The web page: ", "bold"), (page, "bold cyan")]
        self._write([[], verdict, *map(_command, suggestions), [], address, [(last, "")]])

    def _write(self, lines: list[Line]) -> None:
        if not self._as_json:
            output.write_lines(lines)


def _command(text: str) -> Line:
    command, mark, comment = text.partition("   # ")
    return [("    $ ", "dim"), (command, "cyan"), (mark + comment, "dim")]
