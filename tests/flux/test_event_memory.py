from types import SimpleNamespace

from gitopsd.config.resources import Declared, Listing, ResourceEntry
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.status import Action, AppStatus, ChangeSetEntry
from gitopsd.daemon.config.provider import Documents
from gitopsd.daemon.flux.events.teller import FluxEvents
from gitopsd.daemon.flux.resources import FluxResource
from gitopsd.report.transition import StatusTransition


def test_repairs_do_not_pile_up_while_no_status_is_written():
    web, declared = Key("shop", "web"), Declared("uid", 1, "", {}, {}, {})
    resource = ObjectId("kustomize.toolkit.fluxcd.io", "Kustomization", *web)
    live = FluxResource(resource, f"{resource.group}/v1", declared, (), "1", b"{}")
    documents = Documents(resources=Listing({("App", web): ResourceEntry(declared, None, resource)}))
    told = FluxEvents(SimpleNamespace(documents=documents, resources=SimpleNamespace(get=lambda *_: live)), None, None)
    repair = ChangeSetEntry(ObjectId("", "ConfigMap", "shop", "a"), "v1", Action.CONFIGURED, drifted=True)
    for _ in range(3):
        told.reconciled(StatusTransition(AppStatus(web, objects=(repair,)), None, False), 0)
    assert len(told._work["App", web].written) == 1
