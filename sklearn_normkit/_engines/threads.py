"""Python threads over fixed pieces of work.

The threads live for one call. With no pool to inherit and no OpenMP, a call is
safe after a fork, inside joblib, and beside other calls.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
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
    pool = ThreadPoolExecutor(threads, thread_name_prefix="normkit")
    running: deque[Future[Result]] = deque()
    try:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
