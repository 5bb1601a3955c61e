resource "google_project_service" "api" {
  for_each = toset(concat([
    "artifactregistry", "cloudbuild", "cloudfunctions", "cloudscheduler", "compute", "firestore", "iam",
    "logging", "monitoring", "pubsub", "run", "storage",
    # Also with no TPU nodeset, or removing the last one would leave its TPUs out of clean-up's sight.
    "tpu",
  ], var.more_apis))

  service            = "${each.key}.googleapis.com"
  disable_on_destroy = false # another cluster may share the project
}

data "google_project" "this" {}

locals {
  prefix       = "tidegate-${var.name}"
  pubsub_agent = "serviceAccount:service-${data.google_project.this.number}@gcp-sa-pubsub.iam.gserviceaccount.com"
}
