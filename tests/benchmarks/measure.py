"""Times our call beside its peers, checks that they agree, and prints one row."""

import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from sklearn_normkit._engines.threads import ordered_map, thread_count

MIB = 2**20


@dataclass
class Workload:
    """Each call returns something to compare: statistics, or the transformed data."""

    name: str
    ours: Callable
    peers: dict[str, Callable]
    limit: Callable | None = None
    must: float | None = None
    aim: float | None = None
    tolerance: float = 1e-4
    compared: Callable = field(default=lambda result: result)
    """Picks what must agree out of a result, outside the timing."""


def _pieces(array):
    flat = array.ravel(order="K").view(np.uint8)
    flat = flat[: len(flat) // 8 * 8].view(np.uint64)
    step = -(-len(flat) // max(4, thread_count()))
    return flat, [slice(at, at + step) for at in range(0, len(flat), step)]


def threaded_read(array):
    """The limit for a fit: every byte read once, by all threads."""
    flat, parts = _pieces(array)
    return lambda: list(ordered_map(lambda at: np.bitwise_or.reduce(flat[at]), parts))


def threaded_copy(array):
    """The limit for a transform: every byte copied to new memory, by all threads."""
    flat, parts = _pieces(array)

    def copy():
        out = np.empty_like(flat)
        list(ordered_map(lambda at: np.copyto(out[at], flat[at]), parts))

    return copy


def best_times(calls, rounds):
    """The best time of each call. They take turns, so that noise hits them alike."""
    best = dict.fromkeys(calls, np.inf)
    repeats = dict.fromkeys(calls, 1)
    for _ in range(rounds):
        for name, call in calls.items():
            for _ in range(repeats[name]):
                start = time.perf_counter()
                call()
                best[name] = min(best[name], time.perf_counter() - start)
            repeats[name] = int(np.clip(0.1 / best[name], 1, 2000))
    return best


def extra_memory(call):
    """The most bytes held during the call, beyond what it returns."""
    tracemalloc.start()
    result = call()
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del result
    return peak - kept


def check_agreement(work):
    ours = np.asarray(work.compared(work.ours()), dtype=float)
    for name, peer in work.peers.items():
        theirs = np.asarray(work.compared(peer()), dtype=float)
        np.testing.assert_allclose(
            ours, theirs, work.tolerance, work.tolerance, err_msg=f"{work.name}: {name}"
        )


def duration(seconds):
    if seconds < 1e-3:
        return f"{seconds * 1e6:.3g} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"


def report(workloads, rounds, only=""):
    print("| Workload | Ours | Fastest peer | Ratio | Must / aim | Over limit | MiB |")
    print("|---|---|---|---|---|---|---|")
    for work in workloads:
        if only.lower() not in work.name.lower():
            continue
        check_agreement(work)
        limit = {"limit": work.limit} if work.limit else {}
        times = best_times({"ours": work.ours, **work.peers, **limit}, rounds)
        peer = min(work.peers, key=times.get)
        ratio = times[peer] / times["ours"]
        target = ""
        if work.must:
            verdict = "aim met" if ratio >= work.aim else "aim missed"
            target = f"{work.must:g} / {work.aim:g}, "
            target += verdict if ratio >= work.must else "MISSED"
        cells = (
            work.name,
            duration(times["ours"]),
            f"{peer}, {duration(times[peer])}",
            f"{ratio:.1f}",
            target,
            f"{times['ours'] / times['limit']:.1f}" if limit else "",
            f"{extra_memory(work.ours) / MIB:.1f}",
        )
        print(f"| {' | '.join(cells)} |", flush=True)
