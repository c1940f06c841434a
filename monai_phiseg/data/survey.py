"""One pass over a data set that finds every problem, and gathers what planning needs."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from monai_phiseg.data.cases import SPLITS, DataSet
from monai_phiseg.data.facts import Facts, examine, read_image
from monai_phiseg.data.leaks import leaks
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
    values = {path: found for each in facts for path, found in each.values.items()}
    if not labels:
        labels = _find_labels(data, values, {value for each in facts for value in each.solid}, problems)
        problems += [] if data.class_names else _other_background(facts, labels)
    problems += [
        str(stray_label(path, min(stray), labels))
        for path, found in values.items()
        if (stray := set(found) - set(labels))
    ]
    return Survey(
        data, facts, labels, channels or 1, problems + (_apart(facts) or _nested(data, facts)) + leaks(data, facts)
    )


def _find_labels(data: DataSet, values: dict[Path, list[int]], solid: set[int], problems: list[str]) -> list[int]:
    """The declared values; else those in the masks, without any so rare that it looks like a slip."""
    uses = Counter(value for found in values.values() for value in found if value)
    edges = uses.keys() - solid - data.class_names.keys()
    if len(edges) > max(2, len(uses) / 2):
        example = next(path for path, found in values.items() if edges & set(found))
        problems.append(
            f"{example}: {len(edges)} label values occur only along edges, as after smooth resizing or JPEG; "
            "threshold the masks, or list the classes in `labels`"
        )
        return [0, *sorted(uses)]
    usual = sorted(
        value for value, count in uses.items() if count > len(values) / 50 and (count > 1 or len(values) < 4)
    )
    labels = sorted({*data.class_names} - {0}) or usual or sorted(uses)
    if labels == [1, 255] and not any({1, 255} <= set(found) for found in values.values()):
        labels = [max(labels, key=lambda value: uses[value])]  # one class, saved in two ways
    if values and not labels:
        problems.append(f"{data.source}: every mask is empty; check that the right files are listed")
    return [0, *labels]


def _other_background(facts: list[Facts], labels: list[int]) -> list[str]:
    """Black on white, or classes that are counted from 1. An object could also fill the frame, so the user must say."""
    borders = {path: value for each in facts for path, value in each.borders.items()}
    value = Counter(borders.values()).most_common(1)[0][0] if borders else 0
    framed = [path for path in borders if borders[path] == value]
    if not value or len(framed) < 0.9 * len(borders):
        return []
    used = {each for case in facts for found in case.values.values() for each in found}
    likely = [value, *(label for label in labels if label != value and label in used)]
    return [
        f"{framed[0]}: {len(framed)} masks like it have {value} along their borders, so the background is in doubt; "
        f"list the classes with the background first, as in `labels: {likely}`"
    ]


def _apart(facts: list[Facts]) -> list[str]:
    """One file per organ or per object is laid out just like one per rater."""
    several = [each for each in facts if each.overlap is not None]
    apart = [each.case for each in several if not each.overlap]
    if len(apart) < max(3, 0.9 * len(several)):
        return []
    return [
        f"{apart[0].images[0]}: in {len(apart)} cases like it no two masks overlap, so they are not raters; "
        "merge each rater's structures into one file"
    ]


def _nested(data: DataSet, facts: list[Facts]) -> list[str]:
    """So are a file for an organ and one for a part of it, such as the optic disc and its cup.

    One rater could also be much stricter than another, so a datalist is taken at its word.
    """
    pairs = defaultdict(list)
    for each in facts if data.source.suffix.lower() != ".json" else ():
        for pair, shares in each.shares.items():
            pairs[pair].append((each.case, *shares))
    for (inner, outer), rows in pairs.items():
        cases, inside, filled = zip(*rows, strict=True)
        if len(rows) >= 3 and np.quantile(inside, 0.1) > 0.95 and np.median(filled) < 0.6:
            return [
                f"{cases[0].labels[inner]}: in case after case it is a part of {cases[0].labels[outer].name}, so they "
                "look like structures; merge each rater's into one file, or list true raters in a datalist"
            ]
    return []
