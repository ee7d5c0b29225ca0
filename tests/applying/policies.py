"""ValidatingAdmissionPolicies that apply to one test's namespace."""

import json

from tests.support import objects
from tests.support.waiting import eventually

GROUP = "admissionregistration.k8s.io/v1"


def policy(namespace, resource, expression, *, name="", operations=("CREATE", "UPDATE"), param=None, **validation):
    """Returns a policy and its binding. `param` is a manifest that the expression sees as `params`."""
    name = f"{namespace}{name}"
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": [resource], "operations": list(operations)}
    here = {"resourceRules": [rule], "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}}
    spec = {"matchConstraints": here, "validations": [{"expression": expression, **validation}]}
    binding = {"policyName": name, "validationActions": ["Deny"]}
    if param is not None:
        spec["paramKind"] = {"apiVersion": param["apiVersion"], "kind": param["kind"]}
        binding["paramRef"] = {"name": param["metadata"]["name"], "parameterNotFoundAction": "Deny"}
    return [
        objects.manifest(GROUP, "ValidatingAdmissionPolicy", name, spec=spec),
        objects.manifest(GROUP, "ValidatingAdmissionPolicyBinding", name, spec=binding),
    ]


def await_refusal(cluster, namespace, manifest, saying="denied request"):
    """Waits until admission has taken in a new rule, and refuses this manifest."""
    arguments = ("apply", "-n", namespace, "--server-side", "--force-conflicts", "--dry-run=server", "-f-")
    eventually(lambda: saying in cluster.kubectl(*arguments, input=json.dumps(manifest), check=False).stderr)
