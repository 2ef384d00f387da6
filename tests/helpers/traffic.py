"""Counts the bytes that torch's operations would move on a device."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Traffic(TorchDispatchMode):
    """Each operation reads its inputs once and writes its results once. Views and
    allocations move nothing, and a broadcast array is read at its own size."""

    moved = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        name = function.overloadpacket.__name__
        if not (function.is_view or "empty" in name or name.startswith("set_")):
            read = args[1:] if name == "copy_" else args
            given = [value for key, value in kwargs.items() if key != "out"]
            self.moved += sum(map(_size, tree_leaves([read, given, result])))
        return result


def _size(value):
    if not isinstance(value, torch.Tensor):
        return 0
    size = value.itemsize
    for length, stride in zip(value.shape, value.stride(), strict=True):
        size *= length if stride else 1
    return size


def times_x(call, X, launches=()):
    """The bytes that `call` moves, in units of X's size, counting the kernels that it
    adds to `launches` too. It is called twice, so that no first use counts."""
    call()
    before = len(launches)
    with Traffic() as traffic:
        call()
    return (traffic.moved + sum(at.moved for at in launches[before:])) / X.nbytes
