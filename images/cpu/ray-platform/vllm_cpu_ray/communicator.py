"""vLLM's CPU communicator, for ranks on different hosts too."""

import os
from pathlib import Path

import torch
from vllm.distributed.device_communicators.cpu_communicator import CpuCommunicator


class HostAwareCpuCommunicator(CpuCommunicator):
    def _all_group_ranks_share_shm_group_name(self) -> bool:
        """vLLM takes equal names for proof that the ranks share memory. They must also see the same /dev/shm."""
        own = (Path("/proc/sys/kernel/random/boot_id").read_text(), os.stat("/dev/shm").st_dev)
        seen = [own] * self.world_size
        torch.distributed.all_gather_object(seen, own, group=self.device_group)
        return len(set(seen)) == 1 and super()._all_group_ranks_share_shm_group_name()
