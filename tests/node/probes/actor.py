"""`actor.py NAME BEHAVIOUR [TITLE=BEHAVIOUR...]`: a process that behaves in one way, with titled children."""

import mmap
import os
import sys
import time


def sleep():
    time.sleep(120)


def all_reduce():
    time.sleep(120)


def spin():
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        pass


def chatter():
    for _ in range(12000):
        print("still waiting " * 300, flush=True)
        time.sleep(0.01)


def compile_in_children():
    for _ in range(600):
        if os.fork() == 0:
            while time.process_time() < 0.2:
                pass
            os._exit(0)
        os.wait()


def compile_in_process():
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        with mmap.mmap(-1, 1 << 20) as memory:
            memory[::4096] = bytes(256)


def read():
    for _ in range(1200):
        with open(os.__file__, "rb", buffering=0) as file:
            for _ in range(10):
                os.pread(file.fileno(), 1 << 20, 0)
        time.sleep(0.1)


if __name__ == "__main__":
    name, behaviour, *children = sys.argv[1:]
    for child in children:
        title, _, theirs = child.partition("=")
        if os.fork() == 0:
            # With a title for a name, Python cannot find its own library.
            env = {**os.environ, "PYTHONHOME": sys.base_prefix}
            os.execve(sys.executable, [title, "-S", __file__, title, theirs], env)
    os.write(1, f"ready {name} {os.getpid()}\n".encode())
    globals()[behaviour]()
