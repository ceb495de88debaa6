"""A test bed for multi-node LLM serving.

The names in `__all__` are the public API. They load on first use, so that the command line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from orchestrator.errors import BedError, EngineError, InputError, OrchestratorError

__version__ = "0.1.0"
__all__ = [
    "BedError",
    "Cluster",
    "Diagnosis",
    "EngineError",
    "InputError",
    "OrchestratorError",
    "Server",
    "ServerError",
    "diagnose",
]

if TYPE_CHECKING:
    from orchestrator.api.cluster import Cluster, Server
    from orchestrator.api.diagnosis import Diagnosis, ServerError, diagnose
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'orchestrator' has no attribute {name!r}")
        module = "cluster" if name in ("Cluster", "Server") else "diagnosis"
        return getattr(import_module(f"orchestrator.api.{module}"), name)
