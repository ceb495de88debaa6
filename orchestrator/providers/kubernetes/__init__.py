"""Nodes as the pods of one Kubernetes Job."""
