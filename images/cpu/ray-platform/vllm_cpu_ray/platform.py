"""vLLM's CPU platform, with a Ray resource to schedule on."""

from vllm.platforms.cpu import CpuPlatform


class RayCpuPlatform(CpuPlatform):
    """Each worker takes one logical `GPU`, which a node offers with `ray start --num-gpus N`."""

    ray_device_key = "GPU"

    @classmethod
    def get_device_communicator_cls(cls) -> str:
        return "vllm_cpu_ray.communicator.HostAwareCpuCommunicator"
