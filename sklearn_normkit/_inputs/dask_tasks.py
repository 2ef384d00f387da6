"""Running our functions as Dask tasks."""

from collections.abc import Callable
from types import ModuleType
from typing import TypeVar, cast

from sklearn_normkit._engines.devices import Array, is_dask
from sklearn_normkit._engines.threads import single_threaded
from sklearn_normkit._extras import require
from sklearn_normkit._inputs.container import Pending

T = TypeVar("T")


class TaskFunction:
    """A function that starts no threads of its own, since Dask runs many at once.

    The wrapper is also opaque to Dask, which would take apart, or hash, whatever it
    finds in a bound method or a partial.
    """

    def __init__(self, function: Callable[..., Array]) -> None:
        self.function = function
        # Dask names its tasks after this.
        self.__name__ = "normkit"

    def __call__(self, *arguments: Array) -> Array:
        with single_threaded():
            return self.function(*arguments)


def import_dask(module_name: str = "dask") -> ModuleType:
    """Import a module of Dask, or raise an error that says how to install it."""
    return require(module_name, extra="dask", needed_by="Dask input")


def make_task(function: Callable[..., T], *arguments: object) -> Pending[T]:
    """Return ``function(*arguments)`` as a Dask task, to be computed later."""
    delayed_function = import_dask().delayed(TaskFunction(function), pure=False)
    return cast(Pending[T], delayed_function(*arguments))


def call_or_defer(function: Callable[..., T], *arguments: object) -> T | Pending[T]:
    """Return ``function(*arguments)``, as a Dask task if any argument is of Dask."""
    if any(map(is_dask, arguments)):
        return make_task(function, *arguments)
    return function(*arguments)
