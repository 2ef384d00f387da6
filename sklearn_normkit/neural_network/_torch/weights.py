"""A module's weights as its layers see them: tied ones once, computed ones whole."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

import torch
from torch import nn
from torch.nn.utils import parametrize, prune
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from sklearn_normkit.neural_network._torch.roles import Role, role_of
from sklearn_normkit.neural_network._torch.temporary import in_mode

# As many as torch's spectral_norm takes on a new weight.
_POWER_ITERATIONS = 15


@dataclass(eq=False)
class Weight:
    """A parameter. Subclasses stand for a tensor that is computed from parameters."""

    layer: nn.Module
    attribute: str
    names: list[str]  # more than one if it is tied
    parameters: list[nn.Parameter]
    role: Role
    padding_rows: list[int] = field(default_factory=list, init=False)

    @property
    def is_computed(self) -> bool:
        """Whether the layer derives it from ``parameters``, so writing can fail."""
        return type(self) is not Weight

    def read(self) -> torch.Tensor:
        """The values that the layer computes with."""
        return self.parameters[0].detach()

    def write(self, values: torch.Tensor) -> None:
        """Make ``read`` give these values, as far as a constraint on them allows."""
        self.read().copy_(values)


@dataclass(eq=False)
class Parametrized(Weight):
    """A weight under ``torch.nn.utils.parametrize``."""

    def read(self) -> torch.Tensor:
        chain = self.layer.parametrizations[self.attribute]
        with in_mode(chain.modules(), training=False):  # or reading could change it
            return chain().detach()

    def write(self, values: torch.Tensor) -> None:
        chain = self.layer.parametrizations[self.attribute]
        try:
            chain.right_inverse(values)
        except (RuntimeError, ValueError) as error:
            raise ValueError(
                f"Its parametrization cannot be assigned to: {error} Give "
                f"{self.names[0]!r} the override None, or give overrides to the "
                "parameters behind it."
            ) from error
        for step in chain:
            if isinstance(step, nn.utils.parametrizations._SpectralNorm):
                # The old weight's singular vectors would give the new a norm near 0.
                for vector in step.buffers():
                    vector.normal_()
                with in_mode([step], training=True):
                    for _ in range(_POWER_ITERATIONS):
                        chain()


@dataclass(eq=False)
class Hooked(Weight):
    """A weight that a hook computes: pruned, or under the older kind of norm."""

    hook: WeightNorm | SpectralNorm | prune.BasePruningMethod

    def read(self) -> torch.Tensor:
        return getattr(self.layer, self.attribute).detach()

    def write(self, values: torch.Tensor) -> None:
        self.parameters[-1].detach().copy_(values)
        if isinstance(self.hook, WeightNorm):
            lengths = torch.norm_except_dim(values, 2, self.hook.dim)
            self.parameters[0].detach().copy_(lengths)
        elif isinstance(self.hook, SpectralNorm):
            getattr(self.layer, f"{self.attribute}_u").normal_()
            for _ in range(_POWER_ITERATIONS):
                self.hook.compute_weight(self.layer, do_power_iteration=True)
        self.refresh()

    def refresh(self) -> None:
        """Compute the layer's attribute now, instead of at its next call."""
        with in_mode([self.layer], training=False):
            self.hook(self.layer, None)


def check_module(module: nn.Module) -> None:
    """Refuse a module whose layers are hidden, or whose parameters are not there."""
    if isinstance(module, torch.jit.ScriptModule):
        raise TypeError(
            "A scripted or traced module hides its layers. Pass the module that it "
            "was made from."
        )
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        if nn.parameter.is_lazy(tensor):
            raise ValueError(
                f"{name!r} is lazy, and has no shape yet. Call the module on one batch "
                "first."
            )
        if tensor.is_meta:
            raise ValueError(
                f"{name!r} is on the meta device, and has no memory. Call "
                "module.to_empty(device=...) first."
            )


def find_weights(module: nn.Module) -> list[Weight]:
    """Every parameter, and every tensor that a layer computes from some."""
    ties: dict[Hashable, list[Weight]] = {}
    for path, layer in module.named_modules(remove_duplicate=False):
        for weight in _own_weights(layer, f"{path}." if path else ""):
            ties.setdefault(_identity(weight), []).append(weight)
    return [_merged(tied) for tied in ties.values()]


def _merged(tied: list[Weight]) -> Weight:
    """One for all: an embedding if there is one, or else the first with a role."""
    lead = min(tied, key=lambda w: (w.role.kind != "embedding", w.role.kind is None))
    for weight in tied:
        if weight.role.padding_row is not None:
            lead.padding_rows.append(weight.role.padding_row)
        if weight is not lead:
            lead.names += weight.names
            lead.parameters += [] if lead.is_computed else weight.parameters
    return lead


def _own_weights(layer: nn.Module, prefix: str) -> Iterator[Weight]:
    own = dict(layer.named_parameters(recurse=False, remove_duplicate=False))
    for name, parameter in own.items():
        yield Weight(layer, name, [prefix + name], [parameter], role_of(layer, name))

    if parametrize.is_parametrized(layer):
        for name, chain in layer.parametrizations.items():
            if behind := list(chain.parameters(recurse=False)):
                role = role_of(layer, name)
                yield Parametrized(layer, name, [prefix + name], behind, role)

    for hook in layer._forward_pre_hooks.values():
        if isinstance(hook, prune.BasePruningMethod):
            name = hook._tensor_name
        elif isinstance(hook, WeightNorm | SpectralNorm):
            name = hook.name
        else:
            continue
        endings = ("_g", "_v") if isinstance(hook, WeightNorm) else ("_orig",)
        if all(name + ending in own for ending in endings):
            behind, role = [own[name + e] for e in endings], role_of(layer, name)
            yield Hooked(layer, name, [prefix + name], behind, role, hook)


def _identity(weight: Weight) -> Hashable:
    """Equal for tied weights, even two parameters over the same memory."""
    if weight.is_computed:
        return id(weight.layer), weight.attribute
    (parameter,) = weight.parameters
    if is_dense(parameter) and parameter.numel() and fills_its_storage(parameter):
        return parameter.device, parameter.data_ptr()
    return id(parameter)


def fills_its_storage(tensor: torch.Tensor) -> bool:
    """Whether it is more than a piece of some larger block of memory."""
    return bool(tensor.nbytes == tensor.untyped_storage().nbytes())


def is_dense(parameter: nn.Parameter) -> bool:
    """Whether it is a plain block of memory: not sparse, sharded or quantized."""
    plain = type(parameter.detach()) is torch.Tensor
    return bool(plain and parameter.layout == torch.strided)
