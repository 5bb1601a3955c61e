"""Cluster Toolkit blueprints."""
