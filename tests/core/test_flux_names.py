import random

from gitopsd.core.objects import flux
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.spec.common import Reference


def test_the_names_under_which_inventories_are_stored_never_change():
    def named(kind, name):
        return flux.document_name(kind, Key("team", name))[1].name

    assert [named("Kustomization", "web"), named("HelmRelease", "web")] == ["web", "web.hr"]
    assert named("Kustomization", "web.hr") == "web.hr-3d3e92f8e64e8824"
    assert named("HelmRelease", "a" * 61) == "a" * 43 + "-35d5fc17cfbbadd0.hr"


def test_no_two_resources_get_one_name_and_each_is_valid():
    draw, owners = random.Random(21), {}
    for _ in range(3000):
        kind = draw.choice(("Kustomization", "HelmRelease", "GitRepository", "OCIRepository", "HelmChart"))
        name = "".join(draw.choices(("a", "a" * 29, ".hr", ".oci", "-b"), k=draw.randint(1, 6))).lstrip(".-")
        # Someone may copy the name that another resource was given.
        name = draw.choice(list(owners))[1].name if owners and draw.random() < 0.3 else name
        ours = flux.document_name(kind, Key("team", name))
        assert owners.setdefault(ours, (kind, name)) == (kind, name)
        assert Reference(name=ours[1].name)


def test_an_inventory_id_reads_back_as_its_object():
    role = ObjectId("rbac.authorization.k8s.io", "ClusterRole", "", "system:metrics_reader")
    assert flux.inventory_id(role) == "_system__metrics_reader_rbac.authorization.k8s.io_ClusterRole"
    for object_id in (role, ObjectId("", "Secret", "team", "a.b")):
        assert flux.parse_inventory_id(flux.inventory_id(object_id)) == object_id
    assert flux.parse_inventory_id("nonsense") is None
