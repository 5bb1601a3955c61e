terraform {
  required_version = ">= 1.11"

  # Pinned exactly, because there is no lock file: its hashes would depend on where the providers came from.
  required_providers {
    archive = {
      source  = "hashicorp/archive"
      version = "2.8.0"
    }
    google = {
      source  = "hashicorp/google"
      version = "7.33.0"
    }
    # tflint-ignore: terraform_unused_required_providers # modules/data uses it
    random = {
      source  = "hashicorp/random"
      version = "3.9.0"
    }
  }

  backend "gcs" {} # cloudbuild.yaml names the bucket
}

provider "google" {
  project = var.project
  region  = var.region
}
