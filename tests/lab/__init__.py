"""Labs on this machine: real hosts with sshd and Docker, real Slurm and real Kubernetes.

`python -m tests.lab up --provider NAME` starts one, and `python -m tests.lab down` removes them. Both need root.
The names here are those of the hosts' lab. The modules `slurm` and `kubernetes` have the other two.
"""

from tests.lab.commands import LabError
from tests.lab.engine import unavailable
from tests.lab.hosts import Host, Lab
from tests.lab.lifecycle import down, is_up, up

__all__ = ["Host", "Lab", "LabError", "down", "is_up", "unavailable", "up"]
