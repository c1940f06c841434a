"""Time `read_volume` against MONAI's `LoadImage` on a synthetic 512x512x300 CT series.

Run from the repository's root: python benchmarks/reading.py
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from monai.transforms import LoadImage

from monai_phiseg.io import read_volume

SHAPE = (512, 512, 300)
REPEATS = 3


def best_time(read: Callable[[str], object], folder: str) -> float:
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        read(folder)
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from scanfiles import phantom, write_series

    with tempfile.TemporaryDirectory() as folder:
        write_series(folder, phantom(SHAPE[::-1]).T)
        ours, stock = best_time(read_volume, folder), best_time(LoadImage(), folder)
    print(f"read_volume {ours:.2f} s, LoadImage {stock:.2f} s, ratio {stock / ours:.1f}x (best of {REPEATS})")


if __name__ == "__main__":
    main()
