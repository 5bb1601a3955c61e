"""Checking a cluster's set-up, in the cloud and on its controller."""
