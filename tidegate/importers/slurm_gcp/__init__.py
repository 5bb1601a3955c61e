"""slurm-gcp, whose settings the Cluster Toolkit's modules share."""
