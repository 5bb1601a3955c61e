"""Who may do what, as Google reports it: enabled APIs, IAM policies, roles and service accounts."""

import re
from collections.abc import Iterable

from tidegate.local.scenario import Json, Scenario, not_found

_PROJECT = r"projects/[^/]+"
# By the API and the method, as their discovery documents name them.
ROUTES = {
    "serviceusage": {"services.get": rf"GET /v1/(?P<name>{_PROJECT}/services/[^/:]+)"},
    "cloudresourcemanager": {"projects.getIamPolicy": rf"POST /v1/(?P<name>{_PROJECT}):getIamPolicy"},
    "iam": {
        "roles.get": rf"GET /v1/(?P<name>({_PROJECT}/)?roles/[^/]+)",
        "serviceAccounts.get": rf"GET /v1/(?P<name>{_PROJECT}/serviceAccounts/[^/:]+)",
        "serviceAccounts.getIamPolicy": rf"POST /v1/(?P<name>{_PROJECT}/serviceAccounts/[^/:]+):getIamPolicy",
    },
    "pubsub": {
        f"{kind}.getIamPolicy": rf"GET /v1/(?P<name>{_PROJECT}/{kind}/[^/:]+):getIamPolicy"
        for kind in ("topics", "subscriptions")
    },
    "storage": {"buckets.getIamPolicy": r"GET /storage/v1/b/(?P<bucket>[^/]+)/iam"},
}


class Access:
    """It only reports. What a caller may really do is set by the entrance that it uses."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self.bindings: dict[str, list[Json]] = {}  # by resource
        self.roles: dict[str, list[str]] = {}
        self.accounts: dict[str, Json] = {}  # by address

    def grant(self, project: str, account: str, resource: str, permissions: Iterable[str]) -> None:
        """A database or an object has no policy, so the one above it gets a condition."""
        self.accounts.setdefault(account, {"email": account})
        role = f"projects/{project}/roles/role{len(self.roles)}"
        self.roles[role] = list(permissions)
        holder = re.sub(r"/(databases|objects)/.*", "", resource)
        binding: Json = {"role": role, "members": [f"serviceAccount:{account}"]}
        if holder != resource:
            binding["condition"] = {"title": "only", "expression": f'resource.name == "{resource}"'}
        self.bindings.setdefault(_plain(holder), []).append(binding)

    def call(self, method: str, params: Json, _: Json | None) -> Json:
        name = _plain(params.get("name") or f"projects/_/buckets/{params['bucket']}")
        if method == "services.get":
            off = name.rpartition("/")[2].partition(".")[0] in self._scenario.settings.disabled_apis
            return {"name": name, "state": "DISABLED" if off else "ENABLED"}
        if method == "roles.get" and name in self.roles:
            return {"name": name, "includedPermissions": self.roles[name]}
        if method == "serviceAccounts.get" and (account := self.accounts.get(name.rpartition("/")[2])):
            return account
        if method.endswith("getIamPolicy") and name in self.bindings:
            return {"version": 3, "bindings": self.bindings[name]}
        raise not_found(name)


def _plain(resource: str) -> str:
    """An account is found by its address, with `-` or its own project before it."""
    return re.sub(r"^projects/[^/]+/serviceAccounts/", "projects/-/serviceAccounts/", resource)
