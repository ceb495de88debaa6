# Two pods with eight B200s each on InfiniBand, from Kubernetes: data parallel, experts spread over all GPUs.
# NOT RUN on this hardware. The context and the registry are placeholders: edit a copy.
# The namespace must grant you kubernetes/role.yaml. Each pod downloads the model unless `pod` mounts a cache.
version: 1
nodes: 2
provider:
  kubernetes:
    context: your-context.invalid
    resources: {rdma/ib: 1}  # each cluster has its own name for its RDMA devices
    pod:
      nodeSelector: {nvidia.com/gpu.product: NVIDIA-B200}
    time: 4h
registry: your-registry.invalid/team  # for images that have to be built
gpus: {model: B200, per_node: 8}
fabric: infiniband
launcher: native
parallelism: {dp: 16, expert_parallel: true}
image: {version: 0.33.0}  # for `up` alone, and for playbooks that name none
