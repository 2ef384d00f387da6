"""Python threads over fixed pieces of work.

The threads live for one call. With no pool to inherit and no OpenMP, a call is
safe after a fork, inside joblib, and beside other calls.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from queue import SimpleQueue
from threading import Thread
from typing import TypeVar

import joblib

Item = TypeVar("Item")
Result = TypeVar("Result")

_alone: ContextVar[bool] = ContextVar("alone", default=False)


def thread_count() -> int:
    """The CPUs that we may use, capped by ``OMP_NUM_THREADS`` as joblib sets it."""
    if _alone.get():
        return 1
    cap = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    count = joblib.cpu_count()
    return min(count, int(cap)) if cap.isdigit() and int(cap) > 0 else count


@contextmanager
def single_threaded() -> Iterator[None]:
    """Start no threads from this one, which is itself one of many workers."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def ordered_map(
    function: Callable[[Item], Result], items: Sequence[Item], most: int | None = None
) -> Iterator[Result]:
    """``map`` on up to ``most`` threads.

    Only a few items run ahead of the consumer, which bounds both the memory held
    and the wait after Ctrl-C.
    """
    threads = 1
    if len(items) > 1 and most != 1:
        threads = min(thread_count(), most or len(items), len(items))
    if threads == 1:
        yield from map(function, items)
        return
    tasks: SimpleQueue[tuple[Future[Result], Item] | None] = SimpleQueue()

    def work() -> None:
        while (task := tasks.get()) is not None:
            future, item = task
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(item))
                except BaseException as error:
                    future.set_exception(error)

    # Not a ThreadPoolExecutor, which refuses work once the main thread has returned.
    workers: list[Thread] = []
    running: deque[Future[Result]] = deque()
    try:
        with suppress(RuntimeError):  # at exit, or at the system's limit on threads
            for number in range(threads):
                worker = Thread(target=work, name=f"normkit_{number}", daemon=True)
                worker.start()
                workers.append(worker)
        if not workers:
            yield from map(function, items)
            return
        for item in items:
            running.append(Future())
            tasks.put((running[-1], item))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        for future in running:
            future.cancel()
        for _ in range(threads):
            tasks.put(None)
        for worker in workers:
            worker.join()
