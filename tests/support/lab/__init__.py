"""A lab of real hosts on this machine: containers that each run their own sshd and Docker engine.

`python -m tests.support.lab up --hosts 2` starts it, and `python -m tests.support.lab down` removes it. Both need root.
"""

from tests.support.lab.commands import LabError
from tests.support.lab.engine import unavailable
from tests.support.lab.hosts import Host, Lab
from tests.support.lab.lifecycle import down, is_up, up

__all__ = ["Host", "Lab", "LabError", "down", "is_up", "unavailable", "up"]
