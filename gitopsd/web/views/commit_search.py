"""Answers "is my commit live?", also once later commits have been deployed on top of it."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Annotated

from pydantic import Field

from gitopsd.core.objects.identity import Key
from gitopsd.core.render.artifact import RevisionInfo
from gitopsd.core.syntax.git_url import is_hash
from gitopsd.source.driver import HasHistory
from gitopsd.web.backend import FleetState
from gitopsd.web.models import Model
from gitopsd.web.views.fleet import Commit, FleetRow, commit_of, fleet_rows

_COMMITS_SEARCHED = 2000
_MOST_FOUND = 5


class FoundCommit(Model):
    commit: Commit
    live: Annotated[
        list[str], Field(description="The Apps whose live commit is this one or a descendant, as NAMESPACE/NAME.")
    ]
    behind: Annotated[list[str], Field(description="The other Apps of the Sources that have it.")]


class FoundCommits(Model):
    commits: Annotated[list[FoundCommit], Field(description="Newest first.")]
    more: Annotated[bool, Field(description="Older commits match too.")]


def search_commits(fleet: FleetState, text: str) -> FoundCommits:
    """Reads the Git cache, and asks neither a remote nor the cluster."""
    matching: dict[str, list[RevisionInfo]] = {}
    found: dict[RevisionInfo, list[tuple[HasHistory, list[FleetRow]]]] = defaultdict(list)
    for driver, head, apps in _by_source(fleet):
        if head not in matching:
            log = driver.log(head, _COMMITS_SEARCHED)
            matching[head] = [commit for commit in log if _matches(commit, text.lower())]
        for commit in matching[head][: _MOST_FOUND + 1]:
            found[commit].append((driver, apps))
    newest = sorted(found, key=lambda commit: -commit.time)[:_MOST_FOUND]
    return FoundCommits(commits=[_reach(commit, found[commit]) for commit in newest], more=len(found) > len(newest))


def _by_source(fleet: FleetState) -> Iterator[tuple[HasHistory, str, list[FleetRow]]]:
    """Yields the driver, the newest commit and the Apps of each fetched Source that has a history."""
    grouped: dict[Key, list[FleetRow]] = defaultdict(list)
    for row in fleet_rows(fleet):
        if row["source"]:
            grouped[Key(**row["source"])].append(row)
    for apps in grouped.values():
        source_state = fleet.source_state(fleet.configuration.app(Key(apps[0]["namespace"], apps[0]["name"])))
        if source_state and (head := source_state.artifact) and isinstance(source_state.driver, HasHistory):
            yield source_state.driver, head.revision.id, apps


def _matches(commit: RevisionInfo, text: str) -> bool:
    if is_hash(text) and commit.id.startswith(text):
        return True
    subject = commit.subject.lower()
    return all(word in subject for word in text.split())


def _reach(commit: RevisionInfo, sources: Sequence[tuple[HasHistory, list[FleetRow]]]) -> FoundCommit:
    """Sorts the Apps of the Sources that have the commit by whether it is live for them."""
    reach = FoundCommit(commit=commit_of(commit), live=[], behind=[])
    for driver, apps in sources:
        is_in = functools.cache(functools.partial(driver.is_ancestor, commit.id))
        for app in apps:
            side = reach["live"] if app["commit"] and is_in(app["commit"]["hash"]) else reach["behind"]
            side.append(f"{app['namespace']}/{app['name']}")
    return reach
