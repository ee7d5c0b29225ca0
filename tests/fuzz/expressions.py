"""Targets for the small languages inside a field."""

import contextlib
import math
import re
from functools import reduce
from operator import getitem

from gitopsd.build.substitution.expressions import SubstitutionError, Variable, expand
from gitopsd.core.appset import templates
from gitopsd.core.errors import ConfigError
from gitopsd.core.syntax import git_url, semver
from gitopsd.core.syntax.duration import format_duration, parse_duration
from gitopsd.core.syntax.helm_set_path import parse_value_path
from gitopsd.core.syntax.pointer import escape, locate, parse_pointer
from tests.fuzz.target import target, texts

_OBJECT = {"spec": {"a/b~": 1, "containers": [{"name": "web", "on": True, "ports": [80, None]}, {"name": "db"}]}}


@target("/spec/containers/[name=web,on=true]/ports/0", "/spec/*/*", "/spec/a~1b~0")
def pointers(data):
    [text] = texts(data, 1)
    if text and not re.search(r"[\[\]]", text):
        assert parse_pointer(f"/{escape(text)}") == (text,)
    try:
        pointer = parse_pointer(text)
    except ValueError:
        return False
    assert len(pointer) == text.count("/")
    for location in locate(_OBJECT, pointer):
        assert len(location) == len(pointer)
        reduce(getitem, location, _OBJECT)
    return True


@target("ingress.hosts[0][12].name", r"annotations.a\.b/c\=d")
def value_paths(data):
    [text] = texts(data, 1)
    try:
        steps = parse_value_path(text)
    except ValueError:
        return False
    spelt = (f"[{step}]" if isinstance(step, int) else "." + re.sub(r"[\\.\[\]=,]", r"\\\g<0>", step) for step in steps)
    assert parse_value_path("".join(spelt)[1:]) == steps
    return True


@target("1h30m", "0", ".5s", "59.9996s", "1ms2us3ns", "2562047h", "1µs")
def durations(data):
    [text] = texts(data, 1)
    try:
        seconds = parse_duration(text)
    except ValueError:
        return False
    assert 0 <= seconds < 293 * 365 * 86400
    assert math.isclose(parse_duration(format_duration(seconds)), seconds, rel_tol=0, abs_tol=0.00051)
    return True


_SECRET = "\ue000\ue001\ue002"


@target(
    "a-b\n${V} $${V} ${NO:=${V^^}} ${#V} ${V:1:2} ${V: -2} ${S,}",
    "a.b.c\n${V#*.} ${V%%[!a-b]?*} ${V//./\\/} ${V/#a/${S}} ${V/%c}",
    '"\n${V}${NO-1}${V}',
)
def substitution(data):
    value, template = (text.translate(dict.fromkeys(map(ord, _SECRET))) for text in texts(data, 2))
    variables = {"V": Variable(value.encode()), "S": Variable(_SECRET.encode(), True), "B": Variable(b"\xff")}
    assert expand(template.replace("$", "$$"), variables).text == template
    assert expand("${V}", variables).text == value, "a value is never scanned"
    try:
        expanded = expand(template, variables)
    except SubstitutionError as error:
        assert set(_SECRET).isdisjoint(str(error))
        return False
    unmasked = expanded.text
    for secret in sorted(expanded.secrets, key=len, reverse=True):
        unmasked = unmasked.replace(secret, "") if set(_SECRET) & set(secret) else unmasked
    assert _SECRET not in unmasked
    assert expanded.secrets or set(_SECRET).isdisjoint(expanded.text), "what comes from a Secret is known as such"
    return True


@target('web\n{{.name}}-{{ .path.base }} {{index .list 0}} {{"{{"}}', "{{.name}}\n{{.name}}")
def app_set_templates(data):
    value, template = texts(data, 2)
    parameters = {"name": value, "path": {"base": 1.5}, "list": [True, {}]}
    assert templates.render({template: "{{.name}}"}, parameters) == {template: value}, "keys and parameters stay"
    assert templates.render(template, {}, keeps_unknown=True) == template
    escaped = template.replace("{{", '{{"{{"}}')
    assert templates.render(escaped, parameters) == template
    assert not list(templates.mistakes(escaped))
    try:
        assert isinstance(templates.render(template, parameters), str)
    except ConfigError:
        return False
    return True


@target(
    "https://user:pa%40ss@git.example.com:443/team/fleet.git/\n../other.git",
    "git@git.example.com:team/fleet.git\n./sub",
    "ssh://git@[::1]:2222/fleet\nrefs/heads/main",
    "file:///srv/fleet%20a/.git\nhttps://git.example.com/a",
)
def git_urls(data):
    text, other = texts(data, 2)
    git_url.without_credentials(text)
    git_url.repository_identity(text)
    with contextlib.suppress(ValueError):
        other = git_url.validate_ref(other)
        assert not other.startswith("-") and ".." not in other
    try:
        url = git_url.validate_url(text)
    except ValueError:
        return False
    assert git_url.validate_url(url) == url and not url.startswith("-")
    shown = git_url.without_credentials(url)
    assert git_url.is_local(url) or git_url.login_of(shown) is None
    assert git_url.origin_of_url(shown) == git_url.origin_of_url(url), "credentials go to the host that is shown"
    assert git_url.repository_identity(shown) == git_url.repository_identity(url)
    try:
        submodule = git_url.submodule_url(url, other)
    except ValueError:
        return True
    assert not git_url.is_local(submodule)
    if other.startswith(("./", "../")):
        assert git_url.origin_of_url(submodule) == git_url.origin_of_url(url), "a relative URL stays on its server"
    return True


@target(">=1.2.0-0, <2 || ^0.3.x\n1.2.3 v1.10.0-rc.1+5 0.3.9 latest", "1.0 - 2.x !=1.5 ~>1\n1.5.0 1.4")
def version_ranges(data):
    constraint, listed = texts(data, 2)
    versions = listed.split(" ")
    try:
        semver.check_range(constraint)
    except ValueError:
        return False
    chosen = semver.newest(versions, constraint)
    assert chosen == semver.newest(reversed(versions), constraint)
    admitted = [version for version in versions if semver.newest([version], constraint)]
    assert chosen in admitted if admitted else chosen is None
    if chosen and len(chosen) < 500:
        assert semver.newest([chosen], f"={chosen}") == chosen
    return True
