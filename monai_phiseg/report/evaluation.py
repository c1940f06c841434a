"""The report of a model's scores on a data set."""

from collections.abc import Mapping, Sequence
from typing import Any

from monai_phiseg.report.examples import Example, draw_example
from monai_phiseg.report.page import render


def evaluation_report(metrics: Mapping[str, Any], examples: Sequence[Example]) -> str:
    """A self-contained page with the scores, their intervals, the calibration, and samples beside the raters' masks.

    Args:
        metrics: the content of `metrics.json`. Any number may be None.
        examples: the slices to show.
    """
    return render("evaluation.html", m=metrics, examples=[(example, draw_example(example)) for example in examples])
