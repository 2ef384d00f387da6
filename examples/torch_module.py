"""Initialize a torch module directly, and through skorch. Needs torch and skorch."""

from functools import partial

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from skorch import NeuralNetClassifier
from skorch.callbacks import Initializer
from torch import nn

from sklearn_normkit import HeNormal, Zeros, find_nonfinite


def make_module() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 8, kernel_size=3),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(8 * 6 * 6, 10),
    )


# One generator for all layers: an integer seed would repeat its draws in each.
rng = np.random.default_rng(0)
fill_weight = partial(HeNormal().fill, layout="out_in", random_state=rng)
fill_bias = partial(Zeros().fill, layout="out_in")

module = make_module()
for name, parameter in module.named_parameters():
    if name.endswith("bias"):
        fill_bias(parameter)
    else:
        fill_weight(parameter)
        wanted = (2 / parameter[0].numel()) ** 0.5
        print(f"{name}: std {parameter.std().item():.3f}, He's rule {wanted:.3f}")

# skorch calls the same functions on the parameters whose names match.
net = NeuralNetClassifier(
    make_module(),
    criterion=nn.CrossEntropyLoss,
    optimizer=torch.optim.Adam,
    callbacks=[
        ("weights", Initializer("*.weight", fn=fill_weight)),
        ("biases", Initializer("*.bias", fn=fill_bias)),
    ],
    train_split=None,
    verbose=0,
)
digits = load_digits()
images = (digits.images[:, None] / 16).astype(np.float32)
X_train, X_test, y_train, y_test = train_test_split(
    images, digits.target, random_state=0
)
net.fit(X_train, y_train)
print(f"Test accuracy: {net.score(X_test, y_test):.2f}")
print("NaN or infinity in weights and gradients:", find_nonfinite(net.module_))
