"""The report of paired differences between runs."""

from collections.abc import Mapping
from typing import Any

from monai_phiseg.report.page import render


def comparison_report(comparison: Mapping[str, Any]) -> str:
    """A self-contained page with each run's scores, and a forest plot of its differences from the reference.

    Args:
        comparison: the `reference`'s name, the counts of `patients` and `units`, the scores of the `runs` by name, and
            the `differences`, each with `run`, `metric`, `difference`, `low`, `high`, `p`, `p_holm` and `p_slicewise`.
    """
    by_metric: dict[str, list[Mapping[str, Any]]] = {}
    for row in comparison["differences"]:
        by_metric.setdefault(row["metric"], []).append(row)
    return render("comparison.html", c=comparison, by_metric=by_metric)
