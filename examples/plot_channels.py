"""The chemistry of 178 wines, before and after each column is scaled its own way.

Proline is measured in hundreds and most of the rest in units, so it would drown them
out. Usage: python plot_channels.py [picture.png]. Needs matplotlib and pandas.
"""

import sys
import tempfile
from pathlib import Path

from sklearn.datasets import load_wine

from sklearn_normkit import (
    ChannelDisplay,
    MinMaxStrategy,
    MultiInputHybrid,
    StandardizeStrategy,
)

X = load_wine(as_frame=True).data
hybrid = MultiInputHybrid(
    [("color", MinMaxStrategy(), ["color_intensity", "hue"])],
    remainder=StandardizeStrategy(),
)
display = ChannelDisplay.from_estimator(hybrid.fit(X), X)

path = sys.argv[1] if len(sys.argv) > 1 else Path(tempfile.mkdtemp(), "channels.png")
display.figure_.savefig(path, dpi=110)
print(f"Wrote {path}")
