"""Carry the outlines' uncertainty into the vertical cup-to-disc ratio, as Wundram et al. 2024 do for glaucoma.

    monai-phiseg demo -o demo
    python examples/cup_to_disc.py demo/model

The phantoms are synthetic, so the script can draw as many simulated raters as it likes, and check the intervals.
"""

import sys

import numpy as np

from monai_phiseg.analysis import propagate, vertical_cup_to_disc
from monai_phiseg.api import load_model
from monai_phiseg.data import Phantom


def main(model: str, phantoms: int = 100) -> None:
    segmenter, rng, covered = load_model(model), np.random.default_rng(1), []
    for number in range(phantoms):
        phantom = Phantom.random((64, 64), rng)
        ratio = propagate(vertical_cup_to_disc, segmenter.sample(phantom.volume(rng), num_samples=100, seed=number))
        truth = propagate(vertical_cup_to_disc, [phantom.rater(rng) for _ in range(40)])
        low, high = ratio.interval(0.9)
        covered.append(np.mean((low <= truth.values) & (truth.values <= high)))
        if number < 3:
            chances = f"{ratio.probability_above(0.6):.2f} (raters {truth.probability_above(0.6):.2f})"
            print(f"ratio {ratio.median:.2f}, 90% interval {low:.2f} to {high:.2f}, chance above 0.6: {chances}")
    print(f"coverage {np.mean(covered):.3f}")


if __name__ == "__main__":
    main(sys.argv[1])
