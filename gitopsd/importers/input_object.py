"""One object of the input, and what became of it."""

from gitopsd.config.explain import Problem, shown
from gitopsd.core.objects.identity import Json, Key, dig, group_of
from gitopsd.importers.fields import Fields

# Written by tools, so nobody's setting.
_BOOKKEEPING = (
    *("kubectl.kubernetes.io/last-applied-configuration", "meta.helm.sh/", "reconcile.fluxcd.io/"),
    *("argocd.argoproj.io/tracking-id", "notified.notifications.argoproj.io"),
)


def pass_over_annotations(metadata: Fields) -> None:
    """Those that nobody has read."""
    if isinstance(metadata.raw.get("annotations"), dict):
        annotations = metadata.child("annotations")
        annotations.pass_over(*(key for key in annotations.unread_keys() if not str(key).startswith(_BOOKKEEPING)))
        metadata.skip("annotations")


class InputObject:
    def __init__(self, body: Json, where: str = "", default_namespace: str = "") -> None:
        self.body = body
        self.where = where
        """Its file, or nothing if it came from the cluster."""
        self.kind, self.group = str(body.get("kind")), group_of(str(body.get("apiVersion")))
        self.version = str(body.get("apiVersion")).rpartition("/")[2]
        self.name = str(dig(body, "metadata", "name") or "")
        self.namespace = str(dig(body, "metadata", "namespace") or default_namespace)
        self.fields = Fields(body)
        self.fields.skip("apiVersion", "kind", "metadata", "status")
        self.spec = self.fields.child("spec")
        self.became: list[str] = []
        """The titles of the documents that carry it."""
        self.notes: list[str] = []
        self.refusal = ""
        """Why none of it is carried over."""
        self.needless = ""
        """Why it needs no counterpart, which is no loss."""

    @property
    def key(self) -> Key:
        return Key(self.namespace, self.name)

    @property
    def title(self) -> str:
        return f"{shown(self.kind)} {shown(str(self.key) if self.namespace else self.name)}"

    def metadata(self, name: str) -> dict[str, str]:
        """Its `labels` or `annotations`."""
        found = dig(self.body, "metadata", name)
        return {key: value for key, value in found.items() if isinstance(value, str)} if isinstance(found, dict) else {}

    def note(self, text: str) -> None:
        """Something to know or do, although nothing is lost."""
        if text not in self.notes:
            self.notes.append(text)

    def refuse(self, why: str) -> None:
        self.refusal = self.refusal or why

    def passed_over(self) -> list[str]:
        """The fields that no document carries, and that are no loss."""
        if self.refusal or not self.became:
            return []
        pass_over_annotations(self.fields.child("metadata"))
        return self.fields.passed_over()

    def losses(self) -> list[Problem]:
        if self.refusal:
            return [Problem((), self.refusal)]
        if self.became:
            return self.fields.losses()
        return [] if self.needless else [Problem((), "gitopsd has no counterpart of this kind")]
