"""Turning other tools' cluster definitions into a `cluster.yaml`."""
