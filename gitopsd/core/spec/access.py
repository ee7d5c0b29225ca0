"""On which cluster, and as whom, an App's work is done."""

from typing import NamedTuple


class Access(NamedTuple):
    """The identity and cluster of an App's requests. The default is gitopsd's own identity on its own cluster."""

    namespace: str = ""
    account: str = ""
    """The ServiceAccount of `namespace` that is impersonated."""
    secret: str = ""
    """The Secret of `namespace` with another cluster's kubeconfig."""
    key: str = ""
    """The key of that Secret, if the App names one."""
    always_verifies_tls: bool = False
    """Whether that cluster's certificate is checked even if the kubeconfig says not to."""

    @property
    def at_home(self) -> "Access":
        """The same identity on gitopsd's own cluster, where the App's Secrets and ConfigMaps are."""
        return Access(self.namespace, self.account) if self.account else OWN

    @property
    def user(self) -> str:
        """The user name to impersonate."""
        return f"system:serviceaccount:{self.namespace}:{self.account}"


OWN = Access()
