"""One pass over a data set that finds every problem, and gathers what planning needs."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from monai_phiseg.data.cases import SPLITS, DataSet
from monai_phiseg.data.facts import Facts, examine, read_image
from monai_phiseg.data.leaks import leaks
from monai_phiseg.data.masks import find_labels, mask_values, not_raters
from monai_phiseg.errors import InputError
from monai_phiseg.transforms.raters import stray_label


@dataclass
class Survey:
    data: DataSet
    facts: list[Facts]
    labels: list[int]
    channels: int
    problems: list[str]

    def require_sound(self) -> None:
        if len(self.problems) == 1:
            raise InputError(self.problems[0])
        if self.problems:
            raise InputError("\n".join([*self.problems, f"{self.data.source}: {len(self.problems)} problems"]))

    def describe(self) -> str:
        def span(values: list, form: str = "g") -> str:
            low, high = (
                "x".join(f"{x:{form}}" for x in np.atleast_1d(end)) for end in (np.min(values, 0), np.max(values, 0))
            )
            return low if low == high else f"{low} to {high}"

        splits = {name: self.data.split(name) for name in SPLITS}
        agreements = [each.agreement for each in self.facts if each.agreement is not None]
        lines = {
            "cases": ", ".join(
                f"{len(cases)} {name} ({len({case.patient for case in cases})} patients)"
                for name, cases in splits.items()
            ),
            "size": f"{span([each.shape for each in self.facts])} voxels, {self.channels} channel(s)",
            "spacing": f"{span([each.spacing for each in self.facts], '.3g')} mm"
            if any(each.in_mm for each in self.facts)
            else "unknown, so sizes are in pixels",
            "labels": ", ".join(f"{value} {self.data.class_names.get(value, '')}".strip() for value in self.labels),
            "raters": f"{span([len(case.labels) for case in self.data.cases])} per case",
            "agreement": f"IoU between raters {np.mean(agreements):.2f} on average, {min(agreements):.2f} at worst"
            if agreements
            else "unknown, with one rater per case",
        }
        return "\n".join(f"{name:10} {text}" for name, text in lines.items())


def survey(data: DataSet, labels: list[int] | None = None, channels: int | None = None) -> Survey:
    """`labels` and `channels` are found from the data unless they are given."""
    problems: list[str] = []
    facts = []
    for case in tqdm(data.cases, "checking", unit="case", leave=False, disable=None):
        if found := examine(case, channels, labels, problems):
            facts.append(found)
    if not channels and facts:
        channels = Counter(each.channels for each in facts).most_common(1)[0][0]
        for each in (each for each in facts if each.channels != channels):
            read_image(each.case, channels, problems)
    labels = labels or find_labels(data, facts, problems)
    problems += [
        str(stray_label(path, min(stray), labels))
        for path, found in mask_values(facts).items()
        if (stray := set(found) - set(labels))
    ]
    return Survey(data, facts, labels, channels or 1, problems + not_raters(data, facts) + leaks(data, facts))
