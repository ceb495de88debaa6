"""A vLLM platform plugin that lets the CPU build place its workers with Ray."""


def register() -> str:
    """The platform's name. vLLM calls this while it is half imported, so the class is in a module of its own."""
    return "vllm_cpu_ray.platform.RayCpuPlatform"
