"""The page, and the request that answers its sliders."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from flask import Flask, abort, request
from jinja2 import ChoiceLoader, PackageLoader

from monai_phiseg.engines.segmenter import Segmenter
from monai_phiseg.explore.drawing import Drawer
from monai_phiseg.explore.measuring import measurements
from monai_phiseg.explore.patch import Patch
from monai_phiseg.explore.server import HOST
from monai_phiseg.report.packing import pack_overlay
from monai_phiseg.report.page import templates

MAX_TEMPERATURE = 2.0


def create_app(segmenter: Segmenter, source: Any, point: Any = None, seed: int = 0) -> Flask:
    """The explorer of one scan.

    `/` is the page. `/samples` gives outlines and measurements for the query's `temperature` (once per level, from
    the finest), `draw` (which noise), `slice`, and `sample` (the one whose build-up is shown).

    Args:
        segmenter: the model.
        source: whatever `Segmenter.prepare` takes.
        point: where to look, in RAS mm. By default at the largest finding.
        seed: of the first noise. Each redraw takes the next.
    """
    patch, class_names = Patch(segmenter, source, point, seed), segmenter.class_names[1:]
    drawer, levels = Drawer(segmenter.network, patch), len(segmenter.network.latent_widths)
    # One lasting thread runs the network: PyTorch keeps its thread pool and prepared kernels per thread.
    worker = ThreadPoolExecutor(1)
    first, z = worker.submit(drawer, patch.opening, seed, [1.0] * levels, 0).result()
    loader = ChoiceLoader([PackageLoader("monai_phiseg.explore"), PackageLoader("monai_phiseg.report")])
    pages = templates().overlay(loader=loader)
    page = pages.get_template("explore.html").render(
        patch=patch,
        network=segmenter.network,
        class_names=class_names,
        drawing=first,
        followed=int(first.samples[..., z].any((1, 2)).argmax()),
        viewer=patch.viewer(first.samples[..., z].max(0) > 0),
        max_temperature=MAX_TEMPERATURE,
    )

    app = Flask(__name__, static_folder=None)
    app.config["TRUSTED_HOSTS"] = [HOST, "localhost"]

    @app.get("/")
    def index() -> bytes:
        return page.encode(errors="replace")  # a file's name may be undecodable

    @app.get("/samples")
    def samples() -> dict[str, Any]:
        drawing, z = worker.submit(
            drawer,
            _numbers("slice", [patch.opening], patch.grid.shape[2] - 1)[0],
            seed + _numbers("draw", [0], 2**31)[0],
            _numbers("temperature", [1.0] * levels, MAX_TEMPERATURE),
            _numbers("sample", [0], drawer.count - 1)[0],
        ).result()

        overlays = {
            name: [pack_overlay(patch.on_screen(each), 0, 0) for each in maps[..., z]]
            for name, maps in drawing._asdict().items()
        }
        classes = zip(class_names, measurements(drawing.samples, patch, len(segmenter.labels)), strict=True)
        return {**overlays, "measurements": pages.get_template("measurements.html").render(classes=classes)}

    return app


def _numbers(name: str, default: list[Any], highest: float) -> list[Any]:
    """The query's values of `name`, of the default's type and number, from 0 to `highest`."""
    kind, given = type(default[0]), request.args.getlist(name)
    values = [value for value in request.args.getlist(name, kind) if 0 <= value <= highest]
    if given and not len(given) == len(values) == len(default):
        abort(400, f"{name} takes {len(default)} {kind.__name__} value(s) from 0 to {highest}")
    return values or default
