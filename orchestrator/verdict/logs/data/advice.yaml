# The categories, and what to try next for each. `advice` has vLLM's names, and `advice_for` replaces it.
version: 1
categories:
  cuda_launch_config:
    advice:
      - A kernel was launched with sizes that this batch or GPU does not allow. Lower `--max-num-seqs` or the load, or
        choose another backend for that kernel.
      - Test a fix at peak concurrency, since single requests usually pass.
    advice_for:
      sglang:
        - A kernel was launched with sizes that this batch or GPU does not allow. Lower `--max-running-requests` or the
          load, or choose another backend for that kernel.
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
    advice_for:
      sglang:
        - Check that the GPUs are free before the start. Then lower `--mem-fraction-static`, `--chunked-prefill-size`
          or `--max-running-requests` to leave room for work space.
  host_oom:
    advice:
      - The host's memory ran out. Confirm with `dmesg -T`, and check the container's limit.
      - Where the GPU shares that memory, lower `--gpu-memory-utilization`, and mind RAY_memory_usage_threshold.
    advice_for:
      sglang:
        - The host's memory ran out. Confirm with `dmesg -T`, and check the container's limit.
        - Where the GPU shares that memory, lower `--mem-fraction-static`. On a CPU, set `--max-total-tokens`.
  kv_cache_too_small:
    advice:
      - Lower `--max-model-len`, raise `--gpu-memory-utilization`, or spread the weights over more GPUs. Lowering
        the utilization makes this worse.
    advice_for:
      sglang:
        - Raise `--mem-fraction-static`, and `--max-total-tokens` if it is set, or spread the weights over more GPUs.
          Lowering the fraction makes this worse.
  kv_transfer:
    advice:
      - Check that decode reaches prefill's VLLM_NIXL_SIDE_CHANNEL_HOST and port, that UCX_NET_DEVICES names ports that
        lead there, and that both have the same connector in `--kv-transfer-config`.
    advice_for:
      sglang:
        - Check that decode reaches prefill's `--disaggregation-bootstrap-port` and that the router names it, that both
          have the same `--disaggregation-transfer-backend`, and that `--disaggregation-ib-device` leads to the peer.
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
    advice_for:
      sglang:
        - Give each node its own SGLANG_HOST_IP, set GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME to the interface that
          holds it, and give all the same `--dist-init-addr`. Check that every pair of nodes can connect both ways.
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
    advice_for:
      sglang:
        - Take py-spy stacks of every scheduler while it hangs, and look for the one that differs.
        - Compare with `--disable-decode-cuda-graph` (`--disable-cuda-graph` before 1.0), with
          `--disable-overlap-schedule`, and without speculative decoding. If it was only slow, raise `--watchdog-timeout`.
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
