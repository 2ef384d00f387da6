"""A hybrid's members at work side by side, in threads or in other processes."""

import pickle
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import joblib
from sklearn import config_context, get_config

from sklearn_normkit._engines.threads import single_threaded
from sklearn_normkit._saving import staying_in_program
from sklearn_normkit.compose._weights import may_repeat_rows, repeating_rows

T = TypeVar("T")
Result = TypeVar("Result")


def run_all(
    function: Callable[[T], Result], items: Sequence[T], n_jobs: int | None
) -> list[Result]:
    """``function`` on every item, in threads unless joblib is told otherwise."""
    if len(items) < 2 or joblib.effective_n_jobs(n_jobs) == 1:
        return [function(item) for item in items]
    config, repeats = get_config(), may_repeat_rows()

    def job(item: _Parcel[T]) -> _Parcel[Result]:
        with config_context(**config), single_threaded(), repeating_rows(repeats):
            return _Parcel(function(item.content))

    parallel = joblib.Parallel(n_jobs, prefer="threads")
    results = parallel(joblib.delayed(job)(_Parcel(item)) for item in items)
    return [result.content for result in results]


class _Parcel(Generic[T]):
    """Carries fitted members to a worker and back, with all that they hold in memory.
    An ordinary pickle would leave their quantile summaries out."""

    def __init__(self, content: T) -> None:
        self.content = content

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        wrapped = joblib.wrap_non_picklable_objects([self.content], keep_wrapper=False)
        with staying_in_program():
            return _unpacked, (pickle.dumps(wrapped),)


def _unpacked(pickled: bytes) -> _Parcel[object]:
    return _Parcel(*pickle.loads(pickled))
