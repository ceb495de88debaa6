"""Fold the stacks of all ranks, and say which one differs."""

from orchestrator.verdict.stacks.folding import Folded, Group, Odd, fold

__all__ = ["Folded", "Group", "Odd", "fold"]
