"""Fill the templates."""

from functools import cache
from typing import Any

from jinja2 import ChainableUndefined, Environment, PackageLoader

from monai_phiseg.report import charts, colours, formatting

SCORES = {
    "ged": ("GED", "lower"),
    "ged_unbiased": ("Unbiased GED", "lower"),
    "sncc": ("S-NCC", "higher"),
    "hungarian_iou": ("Hungarian IoU", "higher"),
    "dice": ("Dice", "higher"),
}
"""Each score's title, and the direction in which it is better."""


@cache
def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("monai_phiseg.report"),
        autoescape=True,
        undefined=ChainableUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        fixed=formatting.fixed, number=formatting.number, percent=formatting.percent, p_value=formatting.p_value
    )
    environment.tests["known"] = formatting.known
    environment.globals.update(
        axis=charts.Axis.covering,
        histogram=charts.histogram,
        class_colour=colours.class_colour,
        sample_colour=colours.sample_colour,
        scores=SCORES,
    )
    return environment


def render(template: str, **context: Any) -> str:
    """One page, which can be written as UTF-8 even where a name comes from an undecodable file name."""
    return templates().get_template(template).render(context).encode(errors="replace").decode()
