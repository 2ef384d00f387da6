"""The work behind ``initialize_module``. These modules import torch."""
