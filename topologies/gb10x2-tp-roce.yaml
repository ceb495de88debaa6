# Two DGX Sparks joined by RoCE. The hosts are placeholders: pass --hosts a,b, or edit a copy.
version: 1
nodes:
  spark-a: {ssh: spark-a}
  spark-b: {ssh: spark-b}
gpus: {model: GB10, per_node: 1}
fabric: roce
runtime: docker
launcher: ray
parallelism: {tp: 2}
image: {version: 0.33.0}  # for `up` alone, and for playbooks that name none
