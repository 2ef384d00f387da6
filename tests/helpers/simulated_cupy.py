"""A stand-in for CuPy: NumPy's memory and functions, under CuPy's rules.

An array belongs to a numbered device, is worked on only while that one is current,
and never mixes with NumPy's arrays or turns into one unasked. As in CuPy, the dtypes,
`finfo` and `isdtype` are NumPy's own.
"""

import sys
import threading
from types import ModuleType, SimpleNamespace

import numpy as np


class _Current(threading.local):
    def __init__(self):
        self.stack = [0]


_current = _Current()


class Device:
    def __init__(self, device=None):
        self.id = (
            _current.stack[-1] if device is None else getattr(device, "id", device)
        )

    def __enter__(self):
        _current.stack.append(self.id)

    def __exit__(self, *error):
        _current.stack.pop()

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"


def stream_of(device):
    """The address of the stream that is current on a device."""
    return 1000 + device


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, memory, device=None):
        self.memory, self.device = np.asarray(memory), Device(device)
        self.data = SimpleNamespace(ptr=self.memory.ctypes.data)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self.memory, name)
        if not callable(found):
            return found
        return lambda *args, **kwargs: _call(getattr(np.ndarray, name))(
            self, *args, **kwargs
        )

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return _call(getattr(ufunc, method))(*args, **kwargs)

    def __getitem__(self, index):
        return ndarray(self.memory[_unwrapped(index)], self.device)

    def __setitem__(self, index, value):
        _call(np.ndarray.__setitem__)(self, index, value)

    def __len__(self):
        return len(self.memory)

    def __bool__(self):
        return bool(self.memory)

    def __float__(self):
        return float(self.memory)

    def get(self):
        return self.memory.copy()


def asarray(values, dtype=None):
    if isinstance(values, ndarray):
        return values.astype(dtype or values.dtype, copy=False)
    return ndarray(np.array(values, dtype))


def _unwrapped(value):
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrapped, value))
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type numpy.ndarray")
    if not isinstance(value, ndarray):
        return value
    if value.device != Device():
        raise ValueError(f"The array is on {value.device}, but {Device()} is current.")
    return value.memory


def _wrapped(value):
    if type(value) in (list, tuple):
        return type(value)(map(_wrapped, value))
    return ndarray(value) if isinstance(value, np.ndarray | np.generic) else value


def _call(function):
    def run(*args, **kwargs):
        plain = {name: _unwrapped(value) for name, value in kwargs.items()}
        with np.errstate(all="ignore"):
            result = function(*_unwrapped(args), **plain)
        if isinstance(kwargs.get("out"), ndarray):
            return kwargs["out"]
        return _wrapped(result)

    run.__name__ = getattr(function, "__name__", "function")
    return run


def _module():
    cupy = ModuleType("cupy")
    for name in np.__all__:
        value = getattr(np, name)
        is_function = callable(value) and not isinstance(value, type)
        if not name.startswith("_"):
            setattr(cupy, name, _call(value) if is_function else value)
    cupy.ndarray, cupy.asarray = ndarray, asarray
    cupy.cuda = SimpleNamespace(
        Device=Device,
        get_current_stream=lambda device: SimpleNamespace(ptr=stream_of(device)),
    )
    cupy.__all__ = [name for name in vars(cupy) if not name.startswith("_")]
    return cupy


_CUPY = _module()


def install(monkeypatch):
    """Make `import cupy` give the stand-in. Returns its array class."""
    parts = {
        "": _CUPY,
        ".cuda.device": _CUPY.cuda,
        ".linalg": np.linalg,
        ".fft": np.fft,
    }
    for name, module in parts.items():
        monkeypatch.setitem(sys.modules, f"cupy{name}", module)
    return ndarray
