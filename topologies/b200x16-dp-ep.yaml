# Two hosts with eight B200s each on InfiniBand: data parallel, experts spread over all GPUs.
# The hosts are placeholders: pass --hosts a,b, or edit a copy.
version: 1
nodes:
  b200-a: {ssh: b200-a}
  b200-b: {ssh: b200-b}
gpus: {model: B200, per_node: 8}
fabric: infiniband
runtime: docker
launcher: native
parallelism: {dp: 16, expert_parallel: true}
image: {version: 0.33.0}  # for `up` alone, and for playbooks that name none
