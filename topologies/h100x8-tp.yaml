# One host with eight H100s, tensor parallel. The host is a placeholder: pass --hosts NAME, or edit a copy.
version: 1
nodes:
  h100-a: {ssh: h100-a}
gpus: {model: H100, per_node: 8}
runtime: docker
launcher: native
parallelism: {tp: 8}
image: {version: 0.33.0}  # for `up` alone, and for playbooks that name none
