"""What runs on the nodes: the supervisor, its probes and the load generator.

This folder is copied to each node and runs in the engine's Python. So it needs only Python 3.9 and the
standard library, and imports nothing from the rest of the project.
"""
