"""What is known of kinds without asking a cluster: the order in which they are written, and their scope.

Each wave is written in five stages: Namespaces and CRDs, the configuration that workloads read, everything else,
admission webhooks and APIServices, and last the kinds that are not served yet.
"""

from gitopsd.core.objects.identity import CRD, NAMESPACE, SECRET, Json, ObjectId, dig, group_of
from gitopsd.core.objects.resource import Resource

DEFINITIONS, CONFIGURATION, WORKLOADS, INTERCEPTORS, AGGREGATED = range(5)

API_SERVICE = ("apiregistration.k8s.io", "APIService")
ADMISSION = "admissionregistration.k8s.io"
RBAC = "rbac.authorization.k8s.io"
_CONFIGURATION = {
    ("", "ConfigMap"),
    ("", "Secret"),
    ("", "ServiceAccount"),
    ("", "LimitRange"),
    ("", "ResourceQuota"),
    (RBAC, "Role"),
    (RBAC, "ClusterRole"),
}
# A test compares these groups and kinds with the kubernetes package, and with a server that has every API turned on.
_K8S_IO_GROUPS = """
    admissionregistration apiextensions apiregistration authentication authorization certificates coordination
    discovery events flowcontrol.apiserver internal.apiserver lifecycle networking node rbac.authorization resource
    scheduling storage storagemigration
"""
_BUILT_IN_GROUPS = {"", "apps", "batch", "autoscaling", "policy", "extensions"} | {
    f"{name}.k8s.io" for name in _K8S_IO_GROUPS.split()
}
_CLUSTER_SCOPED_KINDS = """
    APIService CSIDriver CSINode CertificateSigningRequest ClusterRole ClusterRoleBinding ClusterTrustBundle
    ComponentStatus CustomResourceDefinition DeviceClass DeviceTaintRule FlowSchema IPAddress IngressClass
    MutatingAdmissionPolicy MutatingAdmissionPolicyBinding MutatingWebhookConfiguration Namespace Node
    PersistentVolume PriorityClass PriorityLevelConfiguration ResourcePoolStatusRequest ResourceSlice RuntimeClass
    SelfSubjectAccessReview SelfSubjectReview SelfSubjectRulesReview ServiceCIDR StorageClass StorageVersion
    StorageVersionMigration SubjectAccessReview TokenReview ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding
    ValidatingWebhookConfiguration VolumeAttachment VolumeAttributesClass
"""
_CLUSTER_SCOPED = frozenset(_CLUSTER_SCOPED_KINDS.split())


def is_built_in(group: str) -> bool:
    return group in _BUILT_IN_GROUPS


def stage_of(object_id: ObjectId) -> int:
    """Returns the stage of an object, going by its kind alone."""
    kind = object_id.group_kind
    if kind in (CRD, NAMESPACE):
        return DEFINITIONS
    if kind == API_SERVICE or object_id.group == ADMISSION:
        return INTERCEPTORS
    return CONFIGURATION if kind in _CONFIGURATION or object_id.kind.endswith("Class") else WORKLOADS


def writing_stage_of(object_id: ObjectId, body: Json) -> int:
    """Is like `stage_of`, but puts a ServiceAccount's token after the account.

    The token controller deletes a token whose ServiceAccount it does not find.
    """
    is_token = object_id.group_kind == SECRET and body.get("type") == "kubernetes.io/service-account-token"
    return WORKLOADS if is_token else stage_of(object_id)


def guess_resource(api_version: str, kind: str) -> Resource | None:
    """Returns enough of a built-in kind to print a build with no cluster at hand. It has no plural, and so no URL."""
    if not is_built_in(group_of(api_version)):
        return None
    return Resource(api_version, kind, "", namespaced=kind not in _CLUSTER_SCOPED, has_status=True)


def resources_defined_by(definition: Json) -> list[Resource]:
    """Returns a resource for each version that the CRD serves, and none for a malformed CRD."""
    spec = definition.get("spec")
    group, kind, plural = dig(spec, "group"), dig(spec, "names", "kind"), dig(spec, "names", "plural")
    versions = dig(spec, "versions")
    if not all(isinstance(text, str) for text in (group, kind, plural)) or not isinstance(versions, list):
        return []
    return [
        Resource(
            f"{group}/{dig(version, 'name')}",
            kind,
            plural,
            namespaced=dig(spec, "scope") != "Cluster",
            has_status=dig(version, "subresources", "status") is not None,
            scalable=dig(version, "subresources", "scale") is not None,
        )
        for version in versions
        if dig(version, "served")
    ]
