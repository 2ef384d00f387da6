"""Fit on batches of images, then scale one image at a time inside a data loader.

Needs torch.
"""

import torch
from torch.utils.data import DataLoader, Dataset

from sklearn_normkit import StandardizeStrategy


class Images(Dataset):
    """Stands for a folder of (3, 32, 32) pictures."""

    def __init__(self, transform=None):
        self.transform = transform

    def __len__(self):
        return 256

    def __getitem__(self, index):
        generator = torch.Generator().manual_seed(index)
        pixels = torch.rand(3, 32, 32, generator=generator)
        image = (pixels * torch.tensor([250, 120, 60])[:, None, None]).to(torch.uint8)
        return self.transform(image) if self.transform else image, index % 10


# Counted from the end, the colour axis is the same in a batch and in a single image.
scaler = StandardizeStrategy(channel_axis=-3, dtype=torch.float32)
scaler.fit_batches(DataLoader(Images(), batch_size=64))
print("mean:", scaler.mean_.round(1), "std:", scaler.scale_.round(1))

batch, labels = next(iter(DataLoader(Images(scaler.transform), batch_size=256)))
torch.testing.assert_close(batch.mean((0, 2, 3)), torch.zeros(3))
torch.testing.assert_close(batch.std((0, 2, 3), correction=0), torch.ones(3))
print("scaled:", tuple(batch.shape), batch.dtype)
