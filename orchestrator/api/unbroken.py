"""Work that Ctrl-C cannot cut short, in a process whose signal handlers are not ours to change."""

import threading
from collections.abc import Callable


def unbroken(work: Callable[[], object]) -> None:
    """Run `work` in a thread, which no signal reaches. What a handler raises meanwhile is raised afterwards."""
    done = threading.Event()
    errors: list[BaseException] = []
    interruption: BaseException | None = None

    def run() -> None:
        try:
            work()
        except BaseException as error:
            errors.append(error)
        finally:
            done.set()

    thread = threading.Thread(target=run, name="orchestrator")
    try:
        thread.start()
    except KeyboardInterrupt as error:  # `start` waits for the thread, which by then exists.
        interruption = error
        done.wait(0.5)
        if thread.ident is None:
            run()
    while not done.is_set():
        try:
            done.wait()
        except BaseException as error:
            interruption = interruption or error
    if interruption:
        raise interruption from next(iter(errors), None)
    if errors:
        raise errors[0]
