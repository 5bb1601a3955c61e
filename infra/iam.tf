# `tidegate local` holds the functions and the agent to the same permissions.json.
locals {
  permissions = jsondecode(file("${path.module}/permissions.json"))
}

# The build's own account is made by `tidegate deploy`.
resource "google_service_account" "this" {
  for_each = {
    fn     = "the functions"
    invoke = "calls the functions"
    pack   = "builds the functions' images"
    node   = "the nodes"
    ctl    = "the Slurm controller"
  }

  account_id   = split("@", var.accounts[each.key])[0]
  display_name = "Tidegate ${var.name}: ${each.value}"
  disabled     = false # `tidegate destroy` disables the functions' account first, and may then be given up

  depends_on = [google_project_service.api]
}

locals {
  # Known while planning, and yet whatever uses one waits for its account.
  emails  = { for role, account in google_service_account.this : role => var.accounts[role] }
  users   = merge(local.emails, { ctl = coalesce(var.own_controller_account, local.emails.ctl) })
  members = { for role, email in local.users : role => "serviceAccount:${email}" }
  own     = { for email in var.own_node_accounts : email => email }
}

# A deleted role's id cannot be used again for weeks, so each stack's roles have ids of their own.
resource "terraform_data" "stack" {}

resource "google_project_iam_custom_role" "this" {
  for_each = toset(["machines", "database"])

  role_id     = "tidegate_${replace(var.name, "-", "_")}_${each.key}_${substr(terraform_data.stack.id, 0, 8)}"
  title       = "Tidegate ${var.name}: ${each.key}"
  permissions = local.permissions[each.key]

  depends_on = [google_project_service.api]
}

resource "google_project_iam_member" "machines" {
  project = var.project
  role    = "projects/${var.project}/roles/${google_project_iam_custom_role.this["machines"].role_id}"
  member  = local.members.fn
}

resource "google_project_iam_member" "database" {
  project = var.project
  role    = "projects/${var.project}/roles/${google_project_iam_custom_role.this["database"].role_id}"
  member  = local.members.fn

  condition {
    title      = "${local.prefix}-database"
    expression = "resource.name == \"projects/${var.project}/databases/${var.database}\""
  }
}

resource "google_pubsub_topic_iam_member" "publish" {
  for_each = local.permissions.publish

  topic  = google_pubsub_topic.this[each.key].name
  role   = "roles/pubsub.publisher"
  member = local.members[each.value]
}

resource "google_pubsub_subscription_iam_member" "pull" {
  for_each = local.permissions.pull

  subscription = google_pubsub_subscription.pull[each.key].name
  role         = "roles/pubsub.subscriber"
  member       = local.members[each.value]
}

resource "google_storage_bucket_iam_member" "read" {
  for_each = merge(
    { for role, object in local.permissions.read : role => { email = local.users[role], object = object } },
    var.firewall.controller_tag == null ? {} : { ctl-boot = { email = local.users.ctl, object = "boot" } },
    { for email in local.own : email => { email = email, object = local.permissions.read.node } },
  )

  bucket = local.bucket
  role   = "roles/storage.objectViewer"
  member = "serviceAccount:${each.value.email}"

  condition {
    title = "${local.prefix}-${each.value.object}"
    expression = format(
      each.value.object == "boot" ? "resource.name.startsWith(%q)" : "resource.name == %q",
      "projects/_/buckets/${var.bucket.name}/objects/${var.bucket.objects[each.value.object]}",
    )
  }
}

resource "google_service_account_iam_member" "act_as" {
  for_each = merge(
    { node = { who = local.members.fn, whom = local.emails.node } },
    { for email in local.own : email => { who = local.members.fn, whom = email } },
    { for role in ["fn", "invoke", "pack"] : role => { who = "serviceAccount:${var.accounts.build}", whom = local.emails[role] } },
    {
      for email in toset([for server in values(var.servers) : server.service_account]) :
      "server ${email}" => { who = "serviceAccount:${var.accounts.build}", whom = email }
    },
  )

  service_account_id = "projects/${var.project}/serviceAccounts/${each.value.whom}"
  role               = "roles/iam.serviceAccountUser"
  member             = each.value.who

  depends_on = [google_service_account.this]
}

resource "google_project_iam_member" "node_logs" {
  project = var.project
  role    = "roles/logging.logWriter"
  member  = local.members.node
}

resource "google_project_iam_member" "pack" {
  for_each = toset(["roles/artifactregistry.writer", "roles/logging.logWriter"])

  project = var.project
  role    = each.key
  member  = local.members.pack
}

# Cloud Functions builds from a copy of the source, in a bucket of its own that may not exist yet.
resource "google_project_iam_member" "pack_sources" {
  project = var.project
  role    = "roles/storage.objectViewer"
  member  = local.members.pack

  condition {
    title      = "${local.prefix}-sources"
    expression = "resource.name.startsWith(\"projects/_/buckets/gcf-v2-sources-${data.google_project.this.number}-\")"
  }
}
