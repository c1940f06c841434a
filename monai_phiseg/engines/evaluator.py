"""Score a trained model on one split, and write `metrics.json`, `cases.csv` and `report.html`."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from torch import Tensor
from tqdm import tqdm

from monai_phiseg import distributed
from monai_phiseg.analysis import statistics
from monai_phiseg.analysis.intervals import assess, is_calibrated
from monai_phiseg.analysis.representatives import distances
from monai_phiseg.analysis.scoring import METRICS, consensus_error, pool_calibration, score_case, score_means
from monai_phiseg.analysis.shapes import pool_shapes
from monai_phiseg.data import Case, DataSet
from monai_phiseg.data.cases import SPLIT_NAMES
from monai_phiseg.data.splits import cases_to_score
from monai_phiseg.engines.examples import pick_examples, to_show
from monai_phiseg.engines.levels import pool_levels, study_levels
from monai_phiseg.engines.model import VERSIONS, TrainedModel, output_folder, split_of
from monai_phiseg.engines.segmenter import Prepared, Segmenter
from monai_phiseg.engines.validation import case_seed
from monai_phiseg.engines.weights import load_weights
from monai_phiseg.inferers.sampling import background_moments
from monai_phiseg.io import PathLike
from monai_phiseg.io.digests import digest, image_hashes
from monai_phiseg.io.records import (
    FORMAT_VERSION,
    as_json,
    other_settings,
    read_record,
    refuse_other_result,
    write_csv,
    write_json,
    write_text,
)
from monai_phiseg.report import evaluation_report
from monai_phiseg.transforms.grid import as_images, needed, overlap, regrid

FILES = ("cases.csv", "report.html", "metrics.json")
SLAB = 1 << 22  # values of the moments that are resampled at once


class Evaluator:
    """`run()` writes the `FILES` unless they exist, and returns the metrics. Ranks share the cases.

    Args:
        interval_samples: how many samples of whole volumes go into the measurements' intervals, as in prediction.
        levels: also study what each latent level does, which takes a few times longer.
        overwrite: replace an earlier result.
    """

    def __init__(
        self,
        segmenter: Segmenter,
        model: TrainedModel,
        data: DataSet,
        output_dir: PathLike,
        split: str = "test",
        num_samples: int = 100,
        interval_samples: int = 32,
        seed: int = 0,
        levels: bool = False,
        overwrite: bool = False,
    ) -> None:
        self.cases = cases_to_score(data, split_of(model.root), SPLIT_NAMES.get(split, split))
        load_weights(segmenter.network, model.weights)
        self.segmenter, self.model, self.folder = segmenter, model, output_folder(output_dir)
        self.num_samples, self.interval_samples, self.seed = num_samples, interval_samples, seed
        self.levels, self.dims = levels, segmenter.network.spatial_dims
        content, self.pairing = _digests(self.cases)
        self.settings = {
            "model": model.identity["name"],
            "weights": model.identity["weights"],
            "definition": model.identity["definition"],
            "data": content,
            "split": split,
            "num_samples": num_samples,
            "interval_samples": interval_samples,
            "seed": seed,
            "levels": levels,
            "unit": "slice" if self.dims == 2 else "volume",
        }
        refuse_other_result(self.folder, FILES, {"settings": self.settings}, overwrite)
        is_whole = not overwrite and all((self.folder / name).exists() for name in FILES)
        earlier = read_record(self.folder / "metrics.json").get("pairing") if is_whole else None
        if earlier not in (None, self.pairing):
            raise other_settings(self.folder / "metrics.json")
        self.is_done = earlier is not None

    def run(self) -> dict[str, Any]:
        metrics = read_record(self.folder / "metrics.json") if distributed.gather(self.is_done)[0] else self._evaluate()
        _say_scores(metrics)
        if marked := metrics["marked"]:
            distributed.say(f"on the {marked['units']} of {metrics['counts']['units']} that a rater marked:")
            _say_scores(marked)
        distributed.say(f"wrote {self.folder / 'report.html'}")
        return metrics

    def _evaluate(self) -> dict[str, Any]:
        mine = distributed.shard(range(len(self.cases)))
        results = distributed.gather_shards([self._score(index) for index in tqdm(mine, "evaluating", disable=None)])
        rows = [row for result in results for row in result["rows"]]
        metrics = as_json(self._pool(results, rows))
        if distributed.rank() == 0:
            report = evaluation_report(metrics, pick_examples(self.segmenter, self.cases, rows))
            columns = ["case", "patient", "slice", *METRICS]
            write_csv(self.folder / "cases.csv", columns, ({name: row[name] for name in columns} for row in rows))
            write_text(self.folder / "report.html", report)
            write_json(self.folder / "metrics.json", metrics)
        return metrics

    def _score(self, index: int) -> dict[str, Any]:
        segmenter, case, seed = self.segmenter, self.cases[index], case_seed(self.seed, index)
        prepared, raters = segmenter.prepare_case(case)
        labels, moments = segmenter.draw_to_score(prepared, self.num_samples, seed, moments=True)
        assert moments is not None
        left_out = (math.prod(prepared.grid.shape) - raters[0].numel()) // len(as_images(raters, self.dims))
        means, classes = score_means(_on_upright(moments, prepared), raters, self.dims, left_out), len(segmenter.labels)
        del moments
        is_coherent = self.dims == 3 or labels.shape[-1] == 1  # slices that are scored have no noise in common
        if is_coherent and self.interval_samples <= self.num_samples:
            finished = segmenter.finish(prepared, labels[: self.interval_samples].clone())
        else:
            finished = segmenter.segment(prepared, self.interval_samples, seed)
        samples, upright = segmenter.unfiltered(prepared, labels), prepared.upright
        consensus = regrid(finished["pred"], prepared.grid, upright)
        measured = segmenter.measure_both(prepared, finished["samples"], raters)
        volumes = np.array([each.samples for each in measured["volume"]])
        rows = [
            {"index": index, "case": case.name, "patient": case.patient, "slice": at if self.dims == 2 else None} | row
            for at, row in enumerate(score_case(samples, raters, means, self.dims, classes))
        ]
        return {
            "rows": [row | {"shown": to_show(row, samples, raters, upright)} for row in rows],
            "calibration": means.calibration,
            "measured": measured,
            "disagreement": segmenter.disagreement(distances(finished["samples"], classes), volumes),
            "error": consensus_error(consensus, raters, classes),
            "levels": study_levels(segmenter, prepared, samples, raters, seed) if self.levels else None,
        }

    def _pool(self, results: list[dict[str, Any]], rows: list[dict[str, Any]]) -> dict[str, Any]:
        marked = [row for row in rows if row["raters"]["found"]]
        measurements = {}
        for name, classes in results[0]["measured"].items():
            factors = [self.model.factor(name, index) for index in range(len(classes))]
            pairs = (pair for result in results for pair in zip(result["measured"][name], factors, strict=True))
            calibrated = all(is_calibrated(factor, self.interval_samples) for factor in factors)
            measurements[name] = assess(pairs) | {"calibrated": calibrated}
        ranking = ([result[name] for result in results] for name in ("disagreement", "error"))
        return {
            **_means(rows),
            "marked": _means(marked) | {"units": len(marked)} if 0 < len(marked) < len(rows) else None,
            "settings": self.settings,
            "pairing": self.pairing,
            "counts": {
                "patients": len({row["patient"] for row in rows}),
                "cases": len(results),
                "units": len(rows),
                "sncc_skipped": np.isnan([row["sncc"] for row in rows]).sum(),
            },
            "shapes": {who: pool_shapes([row[who] for row in rows]) for who in ("samples", "raters")},
            "calibration": pool_calibration(np.sum([result["calibration"] for result in results], axis=0)),
            "measurements": measurements,
            "review": {"spearman": statistics.rank_correlation(*ranking)},
            **(pool_levels([result["levels"] for result in results], len(rows)) if self.levels else {}),
            "versions": VERSIONS,
            "format_version": FORMAT_VERSION,
        }


def _means(rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    patients = [row["patient"] for row in rows]
    values = {name: np.array([row[name] for row in rows]) for name in METRICS}
    intervals = {name: statistics.patient_interval(column, patients) for name, column in values.items()}
    return {name: statistics.mean(column) for name, column in values.items()} | {"intervals": intervals}


def _say_scores(means: dict[str, Any]) -> None:
    for name in METRICS:
        value, ends = means[name], means["intervals"][name]
        shown = "undefined" if value is None else f"{value:.4f}"
        distributed.say(f"{name:14}{shown}" + (f"  ({ends[0]:.4f} to {ends[1]:.4f})" if ends else ""))


def _digests(cases: Sequence[Case]) -> tuple[str, str]:
    """Of what is scored, which `compare` needs to be the same; and of which file is which case's channel or mask."""
    files = [[*(image_hashes([image]) for image in case.images), image_hashes(case.labels)] for case in cases]
    places = [str((case.patient, case.point)) for case in cases]
    content = digest(sorted(each for case in files for group in case for each in group))
    return digest([content, sorted(places)]), digest(sorted(zip(files, places, strict=True)))


def _on_upright(moments: Tensor, prepared: Prepared) -> Iterator[Tensor]:
    """In slabs along its first axis. What the model did not look at is certainly background."""
    source, whole = prepared.model_grid, prepared.upright
    length, *sides = whole.shape
    step = max(1, SLAB // (len(moments) * math.prod(sides)))
    for start in range(0, length, step):
        target = whole.cropped((slice(start, min(length, start + step)), *(slice(0, side) for side in sides)))
        slab = background_moments(len(moments) // 2).view(-1, 1, 1, 1).repeat(1, *target.shape)
        box = overlap(source, target)
        if all((seen := target.cropped(box)).shape):
            near = needed(source, seen)
            slab[:, *box] = regrid(moments[:, *near], source.cropped(near), seen)
        yield slab
