"""The files in a node's folder through which CUDA and torch are asked for dumps, and give them."""

import os

# A pid or a rank completes each name.
CORE, CORE_PIPE = "cuda-core.", "cuda-pipe."
COLLECTIVES, COLLECTIVES_PIPE = "collectives.", "collectives-pipe."


def ask(pipe: str) -> bool:
    """Ask for a dump, and return whether any process is listening."""
    try:
        descriptor = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(descriptor, b"1\n")
        finally:
            os.close(descriptor)
    except OSError:
        return False
    return True
