"""Three real torch ranks on Gloo, of which rank 1 skips the third all-reduce.

Gloo records as NCCL does, but has no pipe. A thread of each rank serves one in the same way.
"""

import os
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist


def serve_the_pipe(rank):
    os.mkfifo(pipe := f"{os.environ['TORCH_NCCL_DEBUG_INFO_PIPE_FILE']}{rank}.pipe")
    descriptor = os.open(pipe, os.O_RDWR)
    print("ready", flush=True)
    os.read(descriptor, 1)
    trace = torch._C._distributed_c10d._dump_fr_trace(includeStackTraces=False)  # Stacks would import the compiler.
    Path(f"{os.environ['TORCH_FR_DUMP_TEMP_FILE']}{rank}").write_bytes(trace)


if __name__ == "__main__":
    rank = 0 if os.fork() else 1 if os.fork() else 2
    dist.init_process_group("gloo", init_method=f"file://{sys.argv[1]}", rank=rank, world_size=3)
    for _ in range(2):
        dist.all_reduce(torch.ones(4))
    pending = None if rank == 1 else dist.all_reduce(torch.ones(4), async_op=True)
    threading.Thread(target=serve_the_pipe, args=[rank], daemon=True).start()
    time.sleep(120)
