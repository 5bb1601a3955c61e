"""Whether the project has its APIs on, and holds this config."""

import typing
from collections.abc import Iterator
from functools import partial

from shared.config import source
from shared.config.faults import ConfigError
from shared.config.model import Cluster
from shared.config.parsing import parse
from tidegate.deploy import variables
from tidegate.doctor.findings import (
    DEPLOY,
    Finding,
    Google,
    Question,
    Verdict,
    answer_all,
    failed,
    ok,
    warning,
)

APIS = (
    *("artifactregistry", "cloudbuild", "cloudfunctions", "cloudscheduler", "compute", "firestore", "iam"),
    *("logging", "monitoring", "pubsub", "run", "storage", "tpu"),
)


def apis(cluster: Cluster, content: bytes, google: Google) -> list[Finding]:
    def ask(api: str) -> Verdict:
        path = f"v1/projects/{cluster.project}/services/{api}.googleapis.com"
        if google("serviceusage", "GET", path, {"fields": "state"}).get("state") == "ENABLED":
            return ok("enabled")
        return failed(
            "disabled", f"Run `gcloud services enable {api}.googleapis.com --project={cluster.project}`"
        )

    needed = [*APIS, *typing.cast(list[str], variables.of(cluster, content)["more_apis"])]
    role, fix = "roles/serviceusage.serviceUsageViewer", "Correct `project` in cluster.yaml"
    return answer_all(Question(api, partial(ask, api), role, fix) for api in needed)


def deployed_config(cluster: Cluster, download: source.Download) -> Iterator[Finding]:
    url = cluster.config_url
    try:
        content = source.read(url, download)
    except ConfigError as error:
        # The next checks tell a cluster that is not there from an admin who may not read this.
        yield Finding(
            url, warning(str(error.faults[0]), f"{DEPLOY}, or get roles/storage.objectViewer on it")
        )
        return
    try:
        deployed = parse(content, url).model_dump()
    except ConfigError as error:
        yield Finding(
            url, failed(f"it is invalid: {error.faults[0]}", "Run `tidegate apply` with a valid file")
        )
        return
    keys = ", ".join(key for key, value in cluster.model_dump().items() if value != deployed[key])
    differs = warning(f"it differs from this file in {keys}", "`tidegate plan` shows how")
    yield Finding(url, differs if keys else ok("the same as this file"))
