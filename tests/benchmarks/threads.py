"""How a fit scales with the threads that the machine has."""

import os
from unittest import mock

import joblib

from sklearn_normkit import RobustStrategy, StandardizeStrategy

from measure import best_times, duration, threaded_read
from targets import normal, sized, steps_of


def main(options):
    table, cube = (normal(sized(options.scale, *rest)) for rest in ((64,), (12, 100)))
    steps = steps_of(cube)
    calls = {
        "A bare read": threaded_read(table),
        "Fit": lambda: StandardizeStrategy().fit(table),
        "Masked fit": lambda: StandardizeStrategy().fit(cube, mask=steps),
        "Robust fit": lambda: RobustStrategy().fit(table),
    }
    print(f"| Threads | {' | '.join(calls)} |\n|{'---|' * (len(calls) + 1)}")
    most, alone = joblib.cpu_count(), None
    for count in sorted({most, *(2**n for n in range(most.bit_length()))}):
        with mock.patch.dict(os.environ, OMP_NUM_THREADS=str(count)):
            times = best_times(calls, options.rounds)
        alone = alone or times
        cells = (f"{duration(t)} ({alone[name] / t:.1f})" for name, t in times.items())
        print(f"| {count} | {' | '.join(cells)} |")
