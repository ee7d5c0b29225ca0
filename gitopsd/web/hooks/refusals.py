"""Answers and logs the webhooks that are refused."""

import time

import structlog
from fastapi import Response

from gitopsd.core.errors import GitopsdError
from gitopsd.web import models
from gitopsd.web.replies import HttpError, json_reply

_SECONDS_BETWEEN_WARNINGS = 10

log = structlog.get_logger()


class Refusals:
    """There is one for each route."""

    def __init__(self) -> None:
        self._quiet_until: dict[str, float] = {}

    def warn(self, refusal: GitopsdError, **about: str) -> None:
        # Anyone can be refused, and must not be able to flood the log that way.
        now = time.monotonic()
        if now >= self._quiet_until.get(refusal.reason, now):
            self._quiet_until[refusal.reason] = now + _SECONDS_BETWEEN_WARNINGS
            log.warning("webhook refused", **about, reason=refusal.reason, message=refusal.message)

    def reply(self, refusal: HttpError, **about: str) -> Response:
        self.warn(refusal, **about)
        closing = {"Connection": "close"} if refusal.status == 408 else None
        return json_reply(models.Error(reason=refusal.reason, message=refusal.message), refusal.status, closing)
