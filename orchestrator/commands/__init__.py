"""The commands that act on a cluster without running cells: up, down, status, logs, exec, build and discover."""
