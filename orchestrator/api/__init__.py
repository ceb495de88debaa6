"""The Python API. Only the names that `orchestrator` itself exports are public."""
