"""Initialize a torch module in one call, and train it. Needs torch and skorch."""

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from skorch import NeuralNetClassifier
from torch import nn

from sklearn_normkit import Normal, find_nonfinite, initialize_module


class RowReader(nn.Module):
    """Reads a digit from top to bottom, with each row's pixels as the channels."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv1d(8, 32, kernel_size=3, padding=1)
        self.lstm = nn.LSTM(32, 32, batch_first=True)
        self.norm = nn.LayerNorm(32)
        self.head = nn.Linear(32, 10)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        features = self.conv(images.mT).relu().mT
        return self.head(self.norm(self.lstm(features)[0][:, -1]))


module = RowReader()
rules = initialize_module(
    module, forget_bias=1, overrides={"head.weight": Normal(0.01)}, random_state=0
)
for name, parameter in module.named_parameters():
    print(f"{name:<18} std {parameter.std().item():.3f}  {rules[name] or 'left alone'}")

# Given an instance, skorch trains it from the weights that it has.
net = NeuralNetClassifier(
    module,
    criterion=nn.CrossEntropyLoss,
    optimizer=torch.optim.Adam,
    train_split=None,
    verbose=0,
)
digits = load_digits()
images = (digits.images / 16).astype(np.float32)
X_train, X_test, y_train, y_test = train_test_split(
    images, digits.target, random_state=0
)
net.fit(X_train, y_train)
print(f"Test accuracy: {net.score(X_test, y_test):.2f}")
print("NaN or infinity in weights and gradients:", find_nonfinite(net.module_))
