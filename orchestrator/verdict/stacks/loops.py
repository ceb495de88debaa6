"""What a stack says of an engine's main loop: whether it waits for work, or is in the middle of some."""

import re

from orchestrator.verdict.stacks.dump import Stack, in_collective, python_frames, waits_for_gpu

_SCHEDULER = re.compile(r"event_loop_(?:normal|overlap|pp)\w*")
"""SGLang's scheduler spins in one of these while it is idle, and its ranks take part in collectives as they do."""
_BATCH = re.compile(r"run_batch|process_batch_result\w*|_pp_launch_batch|forward\w*")
_LOOP = re.compile(r"(?:worker|run)_busy_loop|event_loop\w*")
_WORK = re.compile(r"execute_\w+|sample_tokens|forward|do_POST")
_POLL = re.compile(
    r"dequeue|_process_input_queue|\w*no_forward"  # vLLM
    r"|recv_requests|recv_pyobj|sock_recv|on_idle|maybe_sleep\w*|poll_and_all_reduce\w*"  # SGLang
    r"|(?:maybe_)?prepare_mlp_sync_batch|\w*recv_pyobj_from_prev_stage"
)
_PAUSE = re.compile(r"_process_engine_step|event_loop\w*")
"""These sleep or spin in their own frame."""
_NETWORK = re.compile(r"(?:.*/)?(?:socket|ssl|selectors|connection|asyncio/runners)\.py")


def waits(stack: Stack) -> bool:
    """Tell whether a process waits for work or for another server. An engine that we do not know may wait unseen."""
    frames = python_frames(stack)
    inner = bool(_NETWORK.fullmatch(frames[0].file)) or _has(frames[:1], _PAUSE)
    return (inner and not _has(frames, _BATCH)) or _has(frames, _POLL)


def works(stack: Stack) -> bool:
    """Tell whether a process is in the middle of a step, or of a call that holds up its event loop."""
    known = _has(stack, _LOOP) or _has(stack, _WORK) or in_collective(stack) or waits_for_gpu(stack)
    in_callback = any(frame.file.endswith("asyncio/runners.py") for frame in stack)
    return (known or in_callback) and not waits(stack)


def idle_loop(stack: Stack) -> Stack:
    """Return the Python frames from a scheduler's loop outwards, or nothing if it is not in one or runs a batch."""
    frames = python_frames(stack)
    start = next((at for at in range(len(frames)) if _has(frames[at : at + 1], _SCHEDULER)), len(frames))
    return () if _has(frames[:start], _BATCH) else frames[start:]


def _has(stack: Stack, function: re.Pattern[str]) -> bool:
    """From Python 3.11, py-spy puts a method's class before its name."""
    return any(function.fullmatch(frame.function.rpartition(".")[2]) for frame in stack)
