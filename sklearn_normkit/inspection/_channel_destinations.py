"""Follows each channel through a transformer's steps, to its place in the result."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from sklearn_normkit._plain_form import steps
from sklearn_normkit._plain_form.steps import Step


class Destination(NamedTuple):
    """What becomes of one channel in a transformer's result."""

    position: int
    is_scaled: bool
    """False if every step passed the channel through."""


def follow_channels(
    step: Step, labels: Sequence[Hashable]
) -> tuple[dict[int, Destination], int]:
    """Return where a step puts each channel, and how many channels its result has.

    ``labels`` name the channels of the step's input, and the dict's keys are positions
    among them. A channel that is dropped or encoded has no entry.
    """
    if isinstance(step, steps.AsTable):
        return follow_channels(step.step, labels)
    if isinstance(step, steps.Unsupported) and step.base_step is not None:
        return follow_channels(step.base_step, labels)
    if isinstance(step, steps.Chain) and not isinstance(step, steps.Identity):
        return _follow_chain(step, labels)
    if isinstance(step, steps.SplitChannels):
        return _follow_branches(step, labels)
    # Any other step is taken to scale each channel, and to leave it in its place.
    destinations = {
        channel: Destination(channel, is_scaled=True) for channel in range(len(labels))
    }
    return destinations, len(labels)


def _follow_chain(
    chain: steps.Chain, labels: Sequence[Hashable]
) -> tuple[dict[int, Destination], int]:
    """Return where steps in a row put each channel, and the width of their result.

    The dict's keys are positions among the ``labels`` of the first step's input. It
    lacks the channels that any step drops or encodes.
    """
    destinations = {
        channel: Destination(channel, is_scaled=False) for channel in range(len(labels))
    }
    for step in chain.steps:
        moves, width = follow_channels(step, labels)
        next_destinations = {}
        for channel, current in destinations.items():
            if current.position in moves:
                move = moves[current.position]
                is_scaled = current.is_scaled or move.is_scaled
                next_destinations[channel] = Destination(move.position, is_scaled)
        destinations = next_destinations
        if isinstance(step, steps.SplitChannels) or width != len(labels):
            labels = range(width)  # The names no longer say where a channel is.
    return destinations, len(labels)


def _follow_branches(
    hybrid: steps.SplitChannels, labels: Sequence[Hashable]
) -> tuple[dict[int, Destination], int]:
    """Return where a hybrid puts each channel, and how many channels its result has.

    The dict's keys are positions among the ``labels`` of the hybrid's input. It lacks
    the channels that are dropped or encoded.
    """
    position_by_label = {label: position for position, label in enumerate(labels)}
    destinations = {}
    for branch in hybrid.branches:
        if not branch.keeps_channels:  # An encoder's columns cannot be compared.
            continue
        moves, _ = follow_channels(branch.step, range(len(branch.places)))
        for index_in_branch, move in moves.items():
            # A hybrid finds named columns in any order, and others by position.
            fitted_position = branch.channels[index_in_branch]
            name = hybrid.column_names[fitted_position]
            channel = position_by_label.get(name, fitted_position)
            position = branch.places[move.position]
            destinations[channel] = Destination(position, move.is_scaled)
    width = sum(len(branch.places) for branch in hybrid.branches)
    return destinations, width
