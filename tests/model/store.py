"""The daemons' stored state, as someone with kubectl sees it."""

_KINDS = ("ConfigMap", "Secret")
_OF_THE_SERVER = ("uid", "resourceVersion", "creationTimestamp", "managedFields")
_LABEL = "gitopsd.dev/state"


class Store:
    def __init__(self, cluster, namespace):
        self._cluster, self._namespace = cluster, namespace

    def read(self):
        return [obj for kind in _KINDS for obj in self._cluster.list(kind, self._namespace, _LABEL)]

    def has(self, name):
        return any(obj["metadata"]["name"] == name for obj in self.read())

    def delete(self, prefix):
        """Returns the name of the object, or None if no name starts like that."""
        for obj in self.read():
            if obj["metadata"]["name"].startswith(prefix):
                self._cluster.delete(obj["kind"], obj["metadata"]["name"], self._namespace)
                return obj["metadata"]["name"]
        return None

    def restore(self, backup):
        """As `kubectl replace --force` does it: what the backup lacks stays."""
        for obj in backup:
            self._cluster.delete(obj["kind"], obj["metadata"]["name"], self._namespace)
            kept = {key: value for key, value in obj["metadata"].items() if key not in _OF_THE_SERVER}
            self._cluster.create(obj | {"metadata": kept})
