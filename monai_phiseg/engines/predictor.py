"""Segment a batch of scans: one folder per case, and a summary with the most uncertain first."""

import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from tqdm import tqdm

from monai_phiseg import distributed
from monai_phiseg.analysis import intervals
from monai_phiseg.analysis.measurements import units
from monai_phiseg.analysis.representatives import distances, representatives
from monai_phiseg.engines.model import VERSIONS, TrainedModel, output_folder
from monai_phiseg.engines.segmenter import Prepared, Segmenter
from monai_phiseg.engines.summary import RECORD, write_summary
from monai_phiseg.engines.weights import load_weights
from monai_phiseg.errors import InputError, input_error
from monai_phiseg.io import PathLike, Scan, atomic_path, write_image, write_seg
from monai_phiseg.io.atomic import remove_leftovers
from monai_phiseg.io.digests import digest, image_hashes
from monai_phiseg.io.records import FORMAT_VERSION, as_json, other_settings, read_record, write_json, write_text
from monai_phiseg.report import case_report

SHOWN_SAMPLES = 5
SEG = "seg.dcm"


class Predictor:
    """`run()` segments every case that is not yet done, and raises at the end if any failed.

    Args:
        dataset: its `data` lists the cases, as `find_inputs` gives them.
        overwrite: segment every case anew, and replace its earlier result.
    """

    def __init__(
        self,
        segmenter: Segmenter,
        model: TrainedModel,
        dataset: Any,
        output_dir: PathLike,
        num_samples: int = 32,
        seed: int = 0,
        overwrite: bool = False,
    ) -> None:
        if not dataset.data:
            raise InputError("dataset_dir is not set; give the scan, folder or table of points to segment")
        load_weights(segmenter.network, model.weights)
        self.segmenter, self.model, self.cases = segmenter, model, dataset.data
        self.folder, self.overwrite = output_folder(output_dir), overwrite
        self.num_samples, self.seed = num_samples, seed
        if any(case["point"] for case in self.cases) and not segmenter.inferer.centre_only:
            raise InputError(f"{model.root}: this model segments whole images and takes no point; leave the point out")

    def run(self) -> Path:
        """Returns the summary's path."""
        mine = distributed.shard(self.cases)
        remove_leftovers(self.folder, (case["name"] for case in mine))
        attempts = [self._attempt(case) for case in tqdm(mine, "predicting", unit="case", disable=None)]
        errors = distributed.gather_shards(attempts)
        failures = {case["name"]: error for case, error in zip(self.cases, errors, strict=True) if error}
        if len(self.cases) == 1 and failures:
            raise InputError(errors[0])
        summary = self.folder / "summary.csv"
        if distributed.rank() == 0:
            write_summary(summary, failures)
        distributed.say(f"wrote {len(self.cases) - len(failures)} case(s) and {summary}")
        if failures:
            raise InputError(
                "\n".join([*failures.values(), f"{summary}: {len(failures)} of {len(self.cases)} cases failed"])
            )
        return summary

    def _attempt(self, case: dict[str, Any]) -> str:
        try:
            self._predict(case["name"], case["image"], case["point"])
        except Exception as error:
            if len(self.cases) == 1 and not input_error(error):
                raise
            return str(input_error(error) or f"{case['name']}: {type(error).__name__}: {error}").splitlines()[0]
        return ""

    def _predict(self, name: str, source: Scan | Sequence[Path], point: Sequence[float] | None) -> None:
        folder, files = self.folder / name, source.files if isinstance(source, Scan) else source
        content = digest(image_hashes(files) if isinstance(source, Scan) else [image_hashes([f]) for f in files])
        made_from = {"input": content, "point": point, "temperature": self.segmenter.inferer.temperature}
        identity = as_json(
            {"model": self.model.identity, "seed": self.seed, "num_samples": self.num_samples, "settings": made_from}
        )
        if folder.exists():
            if not (folder / RECORD).exists() or any(file.resolve().is_relative_to(folder.resolve()) for file in files):
                raise InputError(f"{folder}: it is in the way, and is no earlier result; choose another output folder")
            is_same = identity.items() <= read_record(folder / RECORD).items()
            if not self.overwrite:
                if is_same:
                    return
                raise other_settings(folder)

        prepared = self.segmenter.prepare(source, point)
        maps = self.segmenter.segment(prepared, self.num_samples, self.seed)
        with atomic_path(folder) as temporary, ThreadPoolExecutor() as pool:
            if folder.exists():  # whatever the user added stays
                shutil.copytree(folder, temporary)
                (temporary / SEG).unlink(missing_ok=True)
            images = self._images(maps).items()  # they are compressed while the samples are measured
            written = [pool.submit(write_image, temporary / stem, array, prepared.volume) for stem, array in images]
            record = {"format_version": FORMAT_VERSION, "case": name, **self._describe(prepared, maps["samples"])}
            self._write_findings(temporary, prepared, maps, as_json(record) | identity | {"versions": VERSIONS})
            for each in written:
                each.result()

    def _images(self, maps: dict[str, Tensor]) -> dict[str, np.ndarray]:
        return {
            "mask": self.segmenter.user_values(maps["pred"][0]),
            "samples": self.segmenter.user_values(maps["samples"]),
            "probability": maps["probability"].squeeze(0).numpy(),
            "uncertainty": maps["uncertainty"][0].numpy(),
        }

    def _describe(self, prepared: Prepared, samples: Tensor) -> dict[str, Any]:
        segmenter, volume = self.segmenter, prepared.volume
        distance = distances(samples, len(segmenter.labels))
        unit = units(volume.in_mm, volume.flat)
        values, classes = segmenter.measure(samples, prepared.grid, volume.flat), {}
        for index, (label, name) in enumerate(zip(segmenter.labels[1:], segmenter.class_names[1:], strict=True)):
            classes[name] = {"label": label, "share_empty": np.mean(values["volume"][index] == 0)} | {
                measurement: {
                    "unit": unit[measurement],
                    "median": intervals.median(each[index]),
                    "interval": intervals.interval(each[index], self.model.factor(measurement, index)),
                    "calibrated": intervals.is_calibrated(self.model.factor(measurement, index), len(samples)),
                    "samples": each[index].round(3),
                }
                for measurement, each in values.items()
            }
        return {
            "share_empty": np.mean(values["volume"].sum(0) == 0),
            "disagreement": segmenter.disagreement(distance, values["volume"]),
            "classes": classes,
            "representative_samples": representatives(distance, SHOWN_SAMPLES),
            "notes": [volume.notes] if volume.notes else [],
        }

    def _write_findings(
        self, folder: Path, prepared: Prepared, maps: dict[str, Tensor], record: dict[str, Any]
    ) -> None:
        volume, mask, uncertainty = prepared.volume, maps["pred"][0], maps["uncertainty"][0].numpy()
        if volume.source_format == "dicom" and volume.oriented:
            write_seg(folder / SEG, mask.numpy(), volume, self.segmenter.class_names, self.model.identity["name"])
        report = case_report(
            prepared.shown,
            volume.affine,
            maps["samples"].numpy(),
            mask.numpy(),
            uncertainty,
            record,
            modality=self.segmenter.shown_as(volume),
            oriented=volume.oriented,
            point=record["settings"]["point"],
        )
        write_text(folder / "report.html", report)
        write_json(folder / RECORD, record)
