"""Real Terraform with a mock provider, on what `tidegate render` writes."""

import json
import re
import sys
from collections import defaultdict

from tests.support import tools
from tidegate.deploy import sources

PREDEFINED = {
    "roles/pubsub.publisher": "pubsub.topics.publish",
    "roles/pubsub.subscriber": "pubsub.subscriptions.consume",
    "roles/storage.objectViewer": "storage.objects.get",
    "roles/iam.serviceAccountUser": "iam.serviceAccounts.actAs",
    "roles/logging.logWriter": "logging.logEntries.create",
    "roles/artifactregistry.writer": "artifactregistry.repositories.uploadArtifacts",
    "roles/run.invoker": "run.routes.invoke",
}


class Stack:
    """The state that `terraform test` leaves, for a config."""

    def __init__(self, folder, config):
        sources.stage(folder, config.encode())
        self.infra, self.env = folder / "infra", tools.environment(folder)
        tools.run(sys.executable, "-m", "tidegate", "render", "--out=infra", "--terraform-only", cwd=folder)
        self.run("terraform", "init", "-backend=false")
        lines = self.run("terraform", "test", "-verbose", "-json").splitlines()
        (state,) = [json.loads(line)["test_state"] for line in lines if '"type":"test_state"' in line]
        modules = [state["root_module"], *state["root_module"].get("child_modules", ())]
        self.resources = [
            each for module in modules for each in module.get("resources", ()) if each["mode"] == "managed"
        ]
        self.outputs = {name: each["value"] for name, each in state["outputs"].items()}

    def run(self, *command):
        return tools.run(*command, cwd=self.infra, env=self.env)

    def of(self, kind):
        found = (each for each in self.resources if each["type"] == f"google_{kind}")
        return {each.get("index") or each["name"]: each["values"] for each in found}

    def named(self, kind):
        return {
            each["values"]["name"]: each["values"]
            for each in self.resources
            if each["type"] == f"google_{kind}"
        }

    def grants(self):
        """By member: each permission, and the resource that it is for."""
        project = "projects/my-project"
        custom = {
            f"{project}/roles/{r['role_id']}": r["permissions"]
            for r in self.of("project_iam_custom_role").values()
        }
        places = {
            "topic": f"{project}/topics/{{}}",
            "subscription": f"{project}/subscriptions/{{}}",
            "service_account_id": "{}",
            "service": "{}",
            "bucket": "projects/_/buckets/{}",
            "secret_id": "{}",
            "table_id": "{}",
            "project": "projects/{}",
        }
        found = defaultdict(set)
        for values in (
            each["values"]
            for each in self.resources
            if "_iam_" in each["type"] and "member" in each["values"]
        ):
            resource = next(form.format(values[key]) for key, form in places.items() if key in values)
            for condition in values["condition"]:
                resource = re.fullmatch(
                    r'resource\.name(?: == |\.startsWith\()"([^"]+)"\)?', condition["expression"]
                )[1]
            for permission in custom.get(values["role"]) or [PREDEFINED.get(values["role"], values["role"])]:
                found[values["member"].removeprefix("serviceAccount:")].add((permission, resource))
        return found
