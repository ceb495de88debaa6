# One host with eight B200s: data parallel, experts spread over all GPUs.
# The host is a placeholder: pass --hosts NAME, or edit a copy.
version: 1
nodes:
  b200-a: {ssh: b200-a}
gpus: {model: B200, per_node: 8}
runtime: docker
launcher: native
parallelism: {dp: 8, expert_parallel: true}
image: {version: 0.33.0}  # for `up` alone, and for playbooks that name none
