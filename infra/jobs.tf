# Finished jobs reach BigQuery through a topic, so that the controller needs no other right than to publish.

locals {
  jobs = var.data.dataset == null ? 0 : 1
}

resource "google_pubsub_topic" "jobs" {
  count = local.jobs

  name = "${local.prefix}-jobs"

  depends_on = [google_project_service.api]
}

resource "google_pubsub_topic_iam_member" "jobs" {
  count = local.jobs

  topic  = google_pubsub_topic.jobs[0].name
  role   = "roles/pubsub.publisher"
  member = local.members.ctl

  depends_on = [google_pubsub_subscription.jobs] # or the first jobs would reach no one
}

resource "google_bigquery_table_iam_member" "jobs" {
  count = local.jobs

  dataset_id = module.data.table.dataset
  table_id   = module.data.table.id
  role       = "roles/bigquery.dataEditor"
  member     = local.pubsub_agent
}

resource "google_pubsub_subscription" "jobs" {
  count = local.jobs

  name  = google_pubsub_topic.jobs[0].name
  topic = google_pubsub_topic.jobs[0].id

  bigquery_config {
    table            = "${var.project}.${module.data.table.dataset}.${module.data.table.id}"
    use_table_schema = true
  }

  expiration_policy {
    ttl = ""
  }

  depends_on = [google_bigquery_table_iam_member.jobs]
}
