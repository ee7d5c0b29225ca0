"""Tells whether a container's status is about the image that the Pod's spec names.

When an image is changed in place, the kubelet first reports the old container under the new generation. Names alone do
not settle it: a runtime reports an image by whichever of its names it likes, so the container's start time counts too.
"""

import re

from gitopsd.core.health.status import last_written, seconds_of
from gitopsd.core.objects.identity import Json, dig

_QUOTED_IMAGE = re.compile(r'image(?: tag)? "([^"\\]+)"')


def runs_image(pod: Json, container: Json, status: Json, run: Json) -> bool:
    """Whether this run of the container, the present or the last one, is known to be of the spec's image."""
    wanted = container.get("image", "")
    if pod["metadata"].get("generation") == 1 or not status.get("image"):
        return True
    if is_same_image(wanted, status["image"]) or ("@" in wanted and is_same_image(wanted, status.get("imageID", ""))):
        return True
    # Times are whole seconds. A container that was replaced for a new image counts as restarted.
    started, written = seconds_of(run.get("startedAt")), image_written(pod)
    return started > written or (started == written and "finishedAt" not in run and bool(status.get("restartCount")))


def is_about_another_image(container: Json, status: Json) -> bool:
    """Whether a waiting container's message quotes an image other than the spec's.

    The kubelet repeats its last failure until the next attempt has ended, and only the message says what that was of.
    """
    quoted = _QUOTED_IMAGE.search(dig(status, "state", "waiting", "message") or "")
    return quoted is not None and not is_same_image(container.get("image", ""), quoted[1])


def image_written(pod: Json) -> float:
    """Returns a time after which none of the Pod's images was changed."""
    return max(last_written(pod, "f:spec", "f:containers"), last_written(pod, "f:spec", "f:initContainers"))


def is_same_image(wanted: str, reported: str) -> bool:
    """A digest decides alone. A name without a registry stands for that name in whichever one the runtime searches."""
    if "@" in wanted:
        return wanted.rpartition("@")[2] == reported.rpartition("@")[2]
    (registry, path), (reported_registry, reported_path) = _split(wanted), _split(reported.partition("@")[0])
    return path == reported_path and registry in ("", reported_registry or "docker.io")


def _split(image: str) -> tuple[str, str]:
    """Returns the registry, if one is named, and the rest with its tag."""
    registry, slash, path = image.partition("/")
    if not (slash and ("." in registry or ":" in registry or registry == "localhost")):
        registry, path = "", image
    if registry in ("", "docker.io", "index.docker.io"):
        path = path.removeprefix("library/")
    return registry.replace("index.docker.io", "docker.io"), path if ":" in path else f"{path}:latest"
