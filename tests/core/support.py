from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from gitopsd.core.fields import fieldset
from gitopsd.core.fields.managed_fields import ManagedFieldsEntry

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=50, suppress_health_check=HealthCheck)

NAMES = ["a", "b", ".", "a.b", "example.com/key", "f:x", 'q"uote', "ü", ""]
names = st.sampled_from(NAMES)
_STEPS = [
    *fieldset.fields(*NAMES),
    'k:{"name":"a.b/c"}',
    'k:{"port":53,"protocol":"UDP"}',
    'v:"example.com/x"',
    "v:1",
    "i:0",
]
paths = st.lists(st.sampled_from(_STEPS), min_size=1, max_size=3).map(tuple)
field_sets = st.frozensets(paths, max_size=8)

_texts = st.sampled_from(["x", "y"])
_ports = st.fixed_dictionaries(
    {"port": st.sampled_from([53, 80]), "protocol": st.sampled_from(["TCP", "UDP"])}, optional={"name": _texts}
)
objects = st.fixed_dictionaries(
    {},
    optional={
        "map": st.dictionaries(names, _texts, min_size=1, max_size=3),
        "keyed": st.lists(_ports, min_size=1, max_size=3, unique_by=lambda port: (port["port"], port["protocol"])),
        "set": st.lists(names, min_size=1, max_size=3, unique=True),
        "atomicList": st.lists(_texts, min_size=1, max_size=2),
        "atomicMap": st.dictionaries(names, _texts, min_size=1, max_size=2),
    },
)


def owned(value):
    """The field set of whoever applied one of `objects`, spelt without the code under test."""
    found = {(f"f:{name}",) for name in ("atomicList", "atomicMap") if name in value}
    found |= {("f:map", f"f:{key}") for key in value.get("map", ())}
    found |= {("f:set", 'v:"' + member.replace('"', '\\"') + '"') for member in value.get("set", ())}
    for port in value.get("keyed", ()):
        item = ("f:keyed", f'k:{{"port":{port["port"]},"protocol":"{port["protocol"]}"}}')
        found |= {item, *((*item, f"f:{name}") for name in port)}
    return frozenset(found)


def obj(kind="ConfigMap", api_version="v1", metadata=None, **rest):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "x", **(metadata or {})}, **rest}


def entry(manager, *paths, operation="Update", version="v1", subresource=""):
    return ManagedFieldsEntry(manager, operation, version, frozenset(paths), subresource=subresource)


def ours(*paths):
    return entry("gitopsd", *paths, operation="Apply")
