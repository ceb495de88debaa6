"""The checks that look from inside running nodes."""

from orchestrator.doctor.inside.all_reduce import fabric
from orchestrator.doctor.inside.fabric_report import FabricReport
from orchestrator.doctor.inside.suites import quick, thorough

__all__ = ["FabricReport", "fabric", "quick", "thorough"]
