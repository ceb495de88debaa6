# Two nodes with eight B200s each on InfiniBand, from Slurm: data parallel, experts spread over all GPUs.
# NOT RUN on this hardware. The login and the partition are placeholders: edit a copy, or pass
# --set provider.slurm.login=HOST --set provider.slurm.partition=NAME.
version: 1
nodes: 2
provider:
  slurm:
    login: your-login-node.invalid  # remove it to run on the login node itself
    partition: YOUR_PARTITION
    time: 4h
    container: apptainer  # or pyxis
gpus: {model: B200, per_node: 8}
fabric: infiniband
launcher: native
parallelism: {dp: 16, expert_parallel: true}
image: {version: 0.33.0}  # for `up` alone, and for playbooks that name none
