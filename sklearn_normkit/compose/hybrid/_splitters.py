"""The names under which other modules import the splitters."""

from sklearn_normkit._inputs.splitting import make_splitter as split
from sklearn_normkit._inputs.splitting import masks_by_input
from sklearn_normkit._inputs.splitting.base import ENTRIES_PER_BLOCK as GATHERED
from sklearn_normkit._inputs.splitting.data_frames import MIN_ROWS_FOR_VIEWS as TALL

__all__ = ["GATHERED", "TALL", "masks_by_input", "split"]
