"""A lab of real hosts on this machine: containers that each run their own sshd and Docker engine.

`python -m tests.lab up --hosts 2` starts it, and `python -m tests.lab down` removes it. Both need root.
"""

from tests.lab.commands import LabError
from tests.lab.engine import unavailable
from tests.lab.hosts import Host, Lab
from tests.lab.lifecycle import down, is_up, up

__all__ = ["Host", "Lab", "LabError", "down", "is_up", "unavailable", "up"]
