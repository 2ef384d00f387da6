"""Twenty convolutions that lose their input with torch's weights, but not with LSUV's.

The solid line is the spread of each layer's output, and the dotted one the part of it
that depends on the image. Usage: python plot_layer_signal.py [picture.png]. Needs torch
and matplotlib.
"""

import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import torch
from sklearn.datasets import load_digits
from torch import nn

from sklearn_normkit import LayerSignalDisplay, initialize_module

images = load_digits().images[:200, None] / 16
torch.manual_seed(0)
net = nn.Sequential()
for channels in [1] + [32] * 19:
    net.extend([nn.Conv2d(channels, 32, kernel_size=3, padding=1), nn.ReLU()])

figure, (left, right) = plt.subplots(
    ncols=2, sharey=True, figsize=(8, 4.2), layout="constrained"
)
before = LayerSignalDisplay.from_module(net, images, ax=left)
initialize_module(net, weight="lsuv", X=images, random_state=0)
after = LayerSignalDisplay.from_module(net, images, ax=right)
left.set(title="torch's defaults")
right.set(title='weight="lsuv"', ylabel="")

print(
    "Spread of the last layer that is due to the image: "
    f"{before.signal_std[-1]:.0e} before, {after.signal_std[-1]:.2f} after"
)
path = sys.argv[1] if len(sys.argv) > 1 else Path(tempfile.mkdtemp(), "signal.png")
figure.savefig(path, dpi=90)
print(f"Wrote {path}")
