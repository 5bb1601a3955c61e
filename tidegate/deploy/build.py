"""What Cloud Build needs before it can run Terraform, and running it. Every step can be repeated."""

import contextlib
import itertools
import tempfile
from pathlib import Path
from typing import Literal

from shared import names
from shared.config.model import Cluster
from tidegate.deploy import sources
from tidegate.deploy.gcloud import DeployError, Gcloud

_APIS = ("cloudbuild", "cloudresourcemanager", "iam", "pubsub", "serviceusage", "storage", "tpu")
_SERVICE_AGENTS = ("pubsub", "tpu")  # Google makes these only on first use, which can be too late
# Each role, and the kinds of Terraform resource that need it.
ROLES = {
    "roles/bigquery.dataOwner": [
        "google_bigquery_dataset",
        "google_bigquery_table",
        "google_bigquery_table_iam_member",
    ],
    "roles/cloudfunctions.developer": ["google_cloudfunctions2_function"],
    "roles/cloudscheduler.admin": ["google_cloud_scheduler_job"],
    "roles/cloudsql.admin": ["google_sql_database_instance", "google_sql_user"],
    "roles/compute.instanceAdmin.v1": [
        "google_compute_disk",
        "google_compute_instance",
        "google_compute_instance_from_template",
    ],
    "roles/compute.networkAdmin": [
        "google_compute_address",
        "google_compute_forwarding_rule",
        "google_compute_network",
        "google_compute_router",
        "google_compute_router_nat",
        "google_compute_subnetwork",
    ],
    "roles/compute.securityAdmin": ["google_compute_firewall"],
    "roles/datastore.owner": ["google_firestore_database", "google_firestore_field"],
    "roles/dns.admin": ["google_dns_managed_zone", "google_dns_record_set"],
    "roles/file.editor": ["google_filestore_instance"],
    "roles/iam.roleAdmin": ["google_project_iam_custom_role"],
    "roles/iam.serviceAccountAdmin": ["google_service_account", "google_service_account_iam_member"],
    "roles/logging.configWriter": ["google_logging_metric", "google_logging_project_sink"],
    "roles/monitoring.alertPolicyEditor": ["google_monitoring_alert_policy"],
    "roles/monitoring.dashboardEditor": ["google_monitoring_dashboard"],
    "roles/monitoring.notificationChannelEditor": ["google_monitoring_notification_channel"],
    "roles/pubsub.admin": [
        "google_pubsub_subscription",
        "google_pubsub_subscription_iam_member",
        "google_pubsub_topic",
        "google_pubsub_topic_iam_member",
    ],
    "roles/resourcemanager.projectIamAdmin": ["google_project_iam_member"],
    "roles/run.admin": ["google_cloud_run_service_iam_member"],
    "roles/secretmanager.admin": [
        "google_secret_manager_secret",
        "google_secret_manager_secret_iam_member",
        "google_secret_manager_secret_version",
    ],
    "roles/serviceusage.serviceUsageAdmin": ["google_project_service"],
    "roles/storage.admin": [
        "google_storage_bucket",
        "google_storage_bucket_iam_member",
        "google_storage_bucket_object",
    ],
}
_UNFINISHED = ("STATUS_UNKNOWN", "PENDING", "QUEUED", "WORKING")


class Build:
    def __init__(self, cluster: Cluster, gcloud: Gcloud) -> None:
        self._cluster = cluster
        self._gcloud = gcloud
        self._account = names.account(cluster.project, cluster.name, "build")
        self._bucket = names.bucket(cluster.project, cluster.name, "tgstate")

    def has_state(self) -> bool:
        """By a listing of this project, since a bucket of that name in another must never get the state."""
        buckets = self._gcloud("storage", "buckets", "list", f"--filter=name={self._bucket}") or ()
        return any(bucket["name"] == self._bucket for bucket in buckets)

    def has_account(self, email: str) -> bool:
        accounts = self._gcloud("iam", "service-accounts", "list", f"--filter=email={email}") or ()
        return any(account["email"] == email for account in accounts)

    def _held_roles(self) -> set[str]:
        policy = self._gcloud("projects", "get-iam-policy", self._cluster.project) or {}
        member = f"serviceAccount:{self._account}"
        return {
            b["role"] for b in policy.get("bindings", ()) if member in b["members"] and "condition" not in b
        }

    def _binding(self, role: str) -> list[str]:
        return [
            self._cluster.project,
            f"--member=serviceAccount:{self._account}",
            f"--role={role}",
            "--condition=None",
        ]

    def bootstrap(self) -> None:
        gcloud, cluster = self._gcloud, self._cluster
        gcloud("services", "enable", *(f"{api}.googleapis.com" for api in _APIS))
        for api in _SERVICE_AGENTS:
            gcloud("beta", "services", "identity", "create", f"--service={api}.googleapis.com")
        if not self.has_state():
            private = ["--uniform-bucket-level-access", "--public-access-prevention"]
            gcloud(
                "storage",
                "buckets",
                "create",
                f"gs://{self._bucket}",
                f"--location={cluster.region}",
                *private,
            )
        gcloud("storage", "buckets", "update", f"gs://{self._bucket}", "--versioning")
        if not self.has_account(self._account):
            title = f"--display-name=Tidegate {cluster.name}: runs Terraform"
            gcloud("iam", "service-accounts", "create", self._account.partition("@")[0], title)
        for role in sorted(ROLES.keys() - self._held_roles()):
            gcloud.patiently("projects", "add-iam-policy-binding", *self._binding(role))

    def run(self, action: Literal["apply", "destroy", "purge"], config: bytes) -> None:
        gcloud = self._gcloud
        with tempfile.TemporaryDirectory(prefix="tidegate-") as folder:
            sources.stage(Path(folder), config)
            build = gcloud.patiently(
                *("builds", "submit", folder, "--async"),
                f"--config={folder}/cloudbuild.yaml",
                f"--service-account=projects/{self._cluster.project}/serviceAccounts/{self._account}",
                f"--gcs-source-staging-dir=gs://{self._bucket}/source",
                f"--substitutions=_ACTION={action},_STATE_BUCKET={self._bucket}",
            )
        id_ = build["id"] if build else "BUILD_ID"
        with contextlib.suppress(DeployError):  # the build goes on without its log
            gcloud.stream("builds", "log", id_, "--stream")
        for tries in itertools.count(1):
            build = gcloud("builds", "describe", id_)
            if not build or build["status"] == "SUCCESS":
                return
            if build["status"] not in _UNFINISHED:
                raise DeployError(
                    f"The build ended with {build['status']}. `gcloud builds log {id_}` says why. "
                    "Running this command again goes on from where it stopped."
                )
            gcloud.pause(tries)

    def remove(self, keep_state: bool = False) -> None:
        """Undoes the bootstrap. The APIs stay on, since the project may use them."""
        gcloud = self._gcloud
        if not keep_state and (self.has_state() or gcloud.dry_run):
            gcloud("storage", "rm", "--recursive", f"gs://{self._bucket}")
        held = self._held_roles()
        for role in sorted(ROLES if gcloud.dry_run else held):
            gcloud("projects", "remove-iam-policy-binding", *self._binding(role))
        if self.has_account(self._account) or gcloud.dry_run:
            gcloud("iam", "service-accounts", "delete", self._account)
