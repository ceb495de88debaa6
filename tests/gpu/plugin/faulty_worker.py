"""A vLLM worker that launches a real faulty kernel, as the variable FAULT says."""

import os

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import globaltimer
from vllm.v1.worker.gpu_worker import Worker

SPIN_NANOSECONDS = 80 * 10**9
"""The spin ends by itself, so that it can never hold a shared GPU."""


@triton.jit
def spinning_kernel(out, nanoseconds):
    start = globaltimer()
    now = globaltimer()
    while now - start < nanoseconds:
        now = globaltimer()
    tl.store(out, now)


@triton.jit
def stray_write_kernel(out, offset):
    tl.store(out + offset, 1)


class FaultyWorker(Worker):
    requests = 0

    def execute_model(self, scheduler_output, *args, **kwargs):
        new = sum("cmpl" in request.req_id for request in scheduler_output.scheduled_new_reqs)
        self.requests += new
        if new and self.requests == 6:
            out = torch.zeros(1, dtype=torch.int64, device="cuda")
            if os.environ["FAULT"] == "spin":
                spinning_kernel[(1,)](out, SPIN_NANOSECONDS)
            else:
                stray_write_kernel[(1,)](out, 1 << 40)
        return super().execute_model(scheduler_output, *args, **kwargs)
