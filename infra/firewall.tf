data "google_compute_subnetwork" "nodes" {
  for_each = var.firewall.subnetworks

  name   = each.value.name
  region = each.value.region
}

locals {
  networks = merge(
    { for network in toset([for each in data.google_compute_subnetwork.nodes : each.network]) : network => network },
    var.firewall.enabled && length(var.network.ranges) > 0 ? { (local.prefix) = module.network.id } : {},
  )
  all_tags = compact([var.firewall.tag, var.firewall.controller_tag])
}

# Login nodes have the nodes' tag. All ports, because srun and MPI listen on any. A rule takes the union of its sources.
resource "google_compute_firewall" "to_nodes" {
  for_each = local.networks

  name          = "${local.prefix}-to-nodes-${substr(sha256(each.key), 0, 6)}"
  network       = each.value
  source_ranges = var.firewall.trusted
  source_tags   = local.all_tags
  target_tags   = [var.firewall.tag]

  dynamic "allow" {
    for_each = ["tcp", "udp", "icmp"]
    content {
      protocol = allow.value
    }
  }
}

# For a controller, login nodes or file servers in the same network. One on premises has a firewall of its own.
resource "google_compute_firewall" "from_nodes" {
  for_each = length(var.firewall.trusted) > 0 ? local.networks : {}

  name               = "${local.prefix}-from-nodes-${substr(sha256(each.key), 0, 6)}"
  network            = each.value
  source_tags        = [var.firewall.tag]
  destination_ranges = var.firewall.trusted

  dynamic "allow" {
    for_each = ["tcp", "udp", "icmp"]
    content {
      protocol = allow.value
    }
  }
}

resource "google_compute_firewall" "to_controllers" {
  for_each = var.firewall.controller_tag == null ? {} : local.networks

  name          = "${local.prefix}-to-controllers-${substr(sha256(each.key), 0, 6)}"
  network       = each.value
  source_ranges = var.firewall.trusted
  source_tags   = local.all_tags
  target_tags   = [var.firewall.controller_tag]

  allow {
    protocol = "tcp"
    ports    = var.firewall.controller_ports
  }
}

resource "google_compute_firewall" "ssh" {
  for_each = length(var.firewall.ssh_ranges) > 0 ? local.networks : {}

  name          = "${local.prefix}-ssh-${substr(sha256(each.key), 0, 6)}"
  network       = each.value
  source_ranges = var.firewall.ssh_ranges
  target_tags   = local.all_tags

  allow {
    protocol = "tcp"
    ports    = ["22"]
  }
}

# With NFS 3, the server calls back to grant a lock. Clients' ports for that vary.
resource "google_compute_firewall" "from_filestore" {
  for_each = length(var.data.filestores) > 0 ? local.networks : {}

  name          = "${local.prefix}-from-filestore-${substr(sha256(each.key), 0, 6)}"
  network       = each.value
  source_ranges = values(module.data.filestores)
  target_tags   = local.all_tags

  allow {
    protocol = "tcp"
  }
}
