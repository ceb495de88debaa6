# The categories, and what to try next for each.
version: 1
categories:
  cuda_launch_config:
    advice:
      - A kernel was launched with sizes that this batch or GPU does not allow. Lower `--max-num-seqs` or the load, or
        choose another backend for that kernel.
      - Test a fix at peak concurrency, since single requests usually pass.
  cuda_illegal_access:
    advice:
      - The traceback shows where the fault was noticed, which is seldom the guilty kernel. `orchestrator minimize`
        names that kernel from a CUDA core dump.
  cuda_arch_mismatch:
    advice:
      - The build has no code for this GPU. Use an image whose CUDA version and architecture list cover its compute
        capability.
  cuda_driver_mismatch:
    advice:
      - Compare each node's driver with the image's CUDA version, and upgrade the driver or take an older build.
      - With a new driver, start the container with `--gpus all`, and keep the image's compat libraries off the path.
  gpu_oom:
    advice:
      - Check that the GPUs are free before the start. Then lower `--gpu-memory-utilization` or
        `--max-num-batched-tokens` to leave room for work space.
  host_oom:
    advice:
      - The host's memory ran out. Confirm with `dmesg -T`, and check the container's limit.
      - Where the GPU shares that memory, lower `--gpu-memory-utilization`, and mind RAY_memory_usage_threshold.
  kv_cache_too_small:
    advice:
      - Lower `--max-model-len`, raise `--gpu-memory-utilization`, or spread the weights over more GPUs. Lowering
        the utilization makes this worse.
  assertion:
    advice:
      - Read the condition that failed, as it often rules out a combination of flags. Change those one at a time with
        `--load-format dummy`, and compare with the last good image.
  nccl_error:
    advice:
      - Run a small all-reduce between the same containers. Check `ulimit -l`, that each rank has its own GPU, and
        each port's state, MTU and GID index.
  nccl_timeout:
    advice:
      - One rank did not join this collective. Read every rank's log from one timeout earlier, and take stacks with
        py-spy while it hangs.
  network_config:
    advice:
      - Give each node its own VLLM_HOST_IP, and set GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME to the interface that
        holds it, before Ray starts. Check that every pair of nodes can connect both ways.
  ray_placement:
    advice:
      - Check in `ray status` that free GPUs cover TP × PP × DP, and that each node's address in Ray is its VLLM_HOST_IP.
  ray_node_lost:
    advice:
      - Read raylet.out and the agents' logs on the lost node, and check that the head can connect back to it.
  version_mismatch:
    advice:
      - Run the same image id on every node, and keep the named packages at matching versions, Python's patch too.
  shared_memory:
    advice:
      - Check `df /dev/shm` in the container. Start it with `--ipc=host` or a larger `--shm-size`.
  port_in_use:
    advice:
      - Find the port's owner with `ss -ltnp`. It is often left from a crash, or a second instance that needs its own ports.
  model_access:
    advice:
      - Check that the whole model is at the same path in every node's container. For a gated one, accept its licence
        and pass HF_TOKEN to every node.
  invalid_config:
    advice:
      - Correct the setting that the message names. Check parallel sizes against config.json, flags against this
        version's `--help`, and the quoting of JSON values.
  import_error:
    advice:
      - Try the import in the engine's environment on each node. Install what is missing, or a build made for that
        PyTorch and CUDA.
  disk_full:
    advice:
      - Free space under the model cache, Docker's root and /tmp/ray, or move them to a larger disk.
  engine_stall:
    advice:
      - Take py-spy stacks of every rank while it hangs, and look for the one that differs.
      - Compare with `--enforce-eager`, with PIECEWISE graphs, and without speculative decoding.
  gpu_hardware:
    advice:
      - Check `nvidia-smi -q`, Xid lines in `dmesg`, and Fabric Manager on NVSwitch hosts. See whether the failure
        follows the node.
  native_crash:
    advice:
      - Run again with PYTHONFAULTHANDLER=1 and core dumps on, and try another backend for the named frame. An illegal
        instruction means a build for another CPU.
  exception:
    advice:
      - No rule knows this error. Start from the place shown, and compare with the last version and flags that worked.
  none:
