"""One live object's fields, each with its managers and what the App's policy does with it."""

import json
from typing import Annotated, Any, Literal, cast

from pydantic import Field

from gitopsd.core.inventory import strip_log
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.status import FieldVerdict
from gitopsd.core.text import timestamp
from gitopsd.web.backend import FleetState
from gitopsd.web.models import AppName, Model, ObjectName, app_name, object_name

_Verdict = Literal["git", "restore", "strip", "report", "keep", "ignore", "share", "default", "missing", "unjudged"]


class Strip(ObjectName):
    """A field that was removed from a live object."""

    group: str
    path: str
    value: Any
    manager: Annotated[str, Field(description="Empty where nobody owned it.")]
    time: Annotated[str, Field(description="Of the latest removal.")]
    count: int


class Manager(Model):
    manager: str
    operation: str
    time: str
    subresource: str


class Step(Model):
    kind: Literal["field", "item"]
    name: Annotated[
        str, Field(description="A mapping's key, or what tells a list's item from the others, like `name=web`.")
    ]


class LiveField(Model):
    path: str
    steps: list[Step]
    value: Annotated[
        Any,
        Field(description="A list or mapping, if it is empty or has one owner as a whole. Null for a missing field."),
    ]
    managers: list[Manager]
    verdict: Annotated[
        _Verdict,
        Field(description="`missing`: Git declares it and the object lacks it. `unjudged`: the App cannot be built."),
    ]
    why: str
    wanted: Annotated[Any, Field(description="Git's value, for `restore` and `missing`.")]


class ObjectFields(ObjectName):
    apiVersion: str
    group: str
    app: AppName
    revision: Annotated[str, Field(description="The commit that it was judged against.")]
    exists: bool
    fields: Annotated[
        list[LiveField],
        Field(description="Those with a common parent are adjacent. The object's identity and status are left out."),
    ]
    stripped: list[Strip]
    notes: list[str]


def fields_of(fleet: FleetState, key: Key, object_id: ObjectId) -> ObjectFields:
    """Reads the object from the cluster, so it blocks."""
    found = fleet.inspect(fleet.configuration.app(key), object_id)
    return ObjectFields(
        group=object_id.group,
        **object_name(object_id),
        apiVersion=found.api_version,
        app=app_name(key),
        revision=found.revision,
        exists=found.exists,
        fields=[_live_field(field) for field in found.fields],
        stripped=[strip_of(strip) for strip in fleet.inventory(key).strips if strip.id == object_id],
        notes=list(found.notes),
    )


def strip_of(strip: strip_log.Strip) -> Strip:
    return Strip(
        group=strip.id.group,
        **object_name(strip.id),
        path=strip.path,
        manager=strip.manager,
        value=json.loads(strip.value),
        time=timestamp(strip.time),
        count=strip.times,
    )


def _live_field(field: FieldVerdict) -> LiveField:
    return LiveField(
        path="".join(field.steps),
        value=field.value,
        managers=[
            Manager(manager=one.manager, operation=one.operation, time=one.time, subresource=one.subresource)
            for one in field.owners
        ],
        verdict=cast(_Verdict, field.verdict),
        why=field.why,
        steps=[
            Step(kind="item", name=step[1:-1]) if key is None else Step(kind="field", name=key)
            for step, key in zip(field.steps, field.keys, strict=True)
        ],
        wanted=field.wanted,
    )
