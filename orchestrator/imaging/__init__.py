"""Builds what the nodes run: environments, images and models."""
