"""Time `read_volume` against MONAI's `LoadImage` on a synthetic 512x512x300 CT series."""

import sys
import tempfile
from functools import partial
from pathlib import Path

from monai.transforms import LoadImage
from timing import seconds, show

from monai_phiseg.io import read_volume

SHAPE = (512, 512, 300)


def main() -> None:
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from scanfiles import phantom, write_series

    with tempfile.TemporaryDirectory() as folder:
        write_series(folder, phantom(SHAPE[::-1]).T)
        ours, stock = (seconds(partial(read, folder), 3, 0) for read in (read_volume, LoadImage()))
    show("read a 512x512x300 series: MONAI's LoadImage", stock)
    show("read a 512x512x300 series: read_volume", ours, note=f"{stock / ours:.1f}x")
