"""A test bed for multi-node LLM serving."""

__version__ = "0.1.0"
