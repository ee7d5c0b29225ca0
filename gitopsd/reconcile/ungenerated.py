"""Whether there may be Apps that an AppSet has yet to generate. One of them could want what another App lets go of."""

from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.objects.identity import Key
from gitopsd.core.spec.source import Source
from gitopsd.runtime.services import Services
from gitopsd.runtime.sources import origin_of, view_of


def failing(configuration: Configuration, asker: Key, source: Source | None) -> Key | None:
    """An AppSet whose Apps are not all known, and that has to do with this Source's commits, or with any."""
    for key, expansion in configuration.expansions.items():
        if expansion.is_complete or not expansion.bears_on(asker):
            continue
        used = {*expansion.commits, *expansion.deploys_from} & configuration.sources.keys()
        if any(source is None or origin_of(configuration.sources[one]) == origin_of(source) for one in used):
            return key
    return None


def might_generate(configuration: Configuration, app: Key) -> Key | None:
    expansions = configuration.expansions.items()
    return next((key for key, one in expansions if not one.is_complete and one.bears_on(app)), None)


def lagging(
    services: Services, configuration: Configuration, asker: Key, own: Source | None, since: float
) -> Key | None:
    """An AppSet that was expanded at another commit than the newest. Fetches what was not fetched after `since`."""
    if not services.role.is_daemon:
        return None  # Without a daemon, each Source is fetched once, and before any pass.
    for key, expansion in configuration.expansions.items():
        for source_key, commit in expansion.commits.items() if expansion.bears_on(asker) else ():
            source = configuration.sources[source_key]
            if services.configuration.sources.get(source_key) != source:
                return key
            source_state = services.sources.of(source)
            if source is not own and source_state.error is None and source_state.asked_at <= since:
                services.sources.fetch(source, unless_asked_after=since)
            if own is not None and view_of(own) == view_of(source) and not (own.spec.suspend or source.spec.suspend):
                source_state = source_state if source_state.error is None else services.sources.of(own)
            if (source_state.artifact.revision.id if source_state.artifact else None) != commit:
                return key
    return None
