def on_objects(proxy, namespace):
    """The requests that concern objects in the App's namespace, less Events, autoscalers and what health reads."""
    inside = f"/namespaces/{namespace}/"
    others = ("/events", "/pods", "/replicasets", "/horizontalpodautoscalers")
    return [request for request in proxy.requests if inside in request.path and not request.path.endswith(others)]


def value_of(cluster, namespace, name="settings"):
    live = cluster.get("ConfigMap", name, namespace)
    return live and live["data"]["key"]


def edit(cluster, namespace, name="settings", value="edited", manager="kubectl-edit"):
    cluster.patch("ConfigMap", name, namespace, {"data": {"key": value}}, manager=manager)
