"""Run the fake engine with a stand-in for the CUDA driver, which gives dumps that a real one wrote.

    cuda_driver.py DUMP ARGUMENTS...

`spin` is written when the pipe asks for it, and the engine then fails as a real one does. Any other dump is written
when the engine crashes, as if a kernel had faulted.
"""

import lzma
import os
import runpy
import sys
import threading
from pathlib import Path

HERE = Path(__file__).parent
CORES = HERE.parent / "node/probes/measured/cores"
STARTING = "Starting GPU coredump generation, set the CUDA_COREDUMP_SHOW_PROGRESS environment variable to 1"


def path(variable):
    return Path(os.environ[variable].replace("%p", str(os.getpid())))


def dump(name):
    print(STARTING, flush=True)
    path("CUDA_COREDUMP_FILE").write_bytes(lzma.decompress((CORES / f"{name}.xz").read_bytes()))


def serve_the_pipe(descriptor):
    os.read(descriptor, 1)
    print("torch.AcceleratorError: CUDA error: unspecified launch failure", flush=True)
    dump("spin")


def fault(name, status, leave=os._exit):
    os.dup2(OUTPUT, 1)
    if os.environ.get("CUDA_ENABLE_COREDUMP_ON_EXCEPTION") != "0":
        dump(name)
    print("torch.AcceleratorError: CUDA error: an illegal memory access was encountered", flush=True)
    leave(status)


if __name__ == "__main__":
    chosen = sys.argv.pop(1)
    os.mkfifo(path("CUDA_COREDUMP_PIPE"))
    threading.Thread(target=serve_the_pipe, args=[os.open(path("CUDA_COREDUMP_PIPE"), os.O_RDWR)], daemon=True).start()
    if chosen != "spin":
        OUTPUT = os.dup(1)
        for stream in (1, 2):  # The fake's own traceback would be the first cause.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        os._exit = lambda status: fault(chosen, status)
    runpy.run_path(str(HERE / "fake_engine"), run_name="__main__")
