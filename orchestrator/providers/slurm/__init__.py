"""Nodes as the steps of one Slurm job."""
