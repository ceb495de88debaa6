"""YAML files to typed, frozen topologies and playbooks. Errors carry file and line."""
