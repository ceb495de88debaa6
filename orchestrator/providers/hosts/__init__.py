"""Nodes on SSH hosts or on this machine, as Docker containers or as processes."""
