"""What one commit holds."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tests.model.catalogue import NAMES, kind_of
from tests.model.releases import MEMBERS, RELEASED_APPS, SHARDS, Release, files_of
from tests.support import objects

APPS = ("lenient", "strict")
TROUBLES = ("bad YAML", "invalid object", "empty directory", "no directory")
WHOLE_FLEET = {name: SHARDS[index % 2] for index, name in enumerate(MEMBERS)}
_WITHOUT_FILES = ("empty directory", "no directory")


class Entry(NamedTuple):
    app: str
    fields: dict


@dataclass(frozen=True)
class Tree:
    entries: dict
    releases: dict
    """By App."""
    fleet: dict
    """By App, its shard."""
    troubles: dict = field(default_factory=dict)
    """By App. A troubled App's entries come back when it is mended."""

    @classmethod
    def first(cls):
        """Each App has an anchor that never leaves, so it is empty only when a trouble says so."""
        anchors = {f"map-{app}": Entry(app, {}) for app in APPS}
        fields = {(0, "red"): "one", (1, "green"): "one"}
        entries = {name: Entry(APPS[index >= 6], fields) for index, name in enumerate(NAMES[:-2])}
        return cls(anchors | entries, dict.fromkeys(RELEASED_APPS, Release(1)), WHOLE_FLEET)

    def with_entries(self, changes):
        """None removes an entry."""
        return replace(self, entries={name: entry for name, entry in (self.entries | changes).items() if entry})

    def home_of(self, name):
        """The App whose directory has the object's file, if any."""
        entry = self.entries.get(name)
        return entry.app if entry and self.troubles.get(entry.app) not in _WITHOUT_FILES else None

    def files(self, group):
        """`group` is that of the CRD. It is the run's own, as other tests share the cluster."""
        files = {f"{directory}/README": "Keeps the directory.\n" for directory in ("apps", "fleet")}
        for app, release in self.releases.items():
            files |= {f"apps/{app}/{name}": content for name, content in files_of(app, release, group).items()}
        for app, shard in self.fleet.items():
            files[f"fleet/{shard}/{app}/map.yaml"] = objects.config_map(app)
        for name, entry in self.entries.items():
            if self.home_of(name):
                files[f"apps/{entry.app}/{name}.yaml"] = kind_of(name).manifest(name, entry.fields)
        for app, trouble in self.troubles.items():
            if trouble == "bad YAML":
                files[f"apps/{app}/broken.yaml"] = "kind: [unclosed\n"
            elif trouble == "invalid object":
                files[f"apps/{app}/invalid.yaml"] = objects.config_map(f"invalid-{app}", {"not a key": ""})
            elif trouble == "empty directory":
                files[f"apps/{app}/README"] = "Nothing here.\n"
        return files
