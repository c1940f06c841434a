"""What the masks stand for: which values are the classes, and whether a case's files are raters."""

from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from monai_phiseg.data.cases import DataSet
from monai_phiseg.data.facts import Facts


def find_labels(data: DataSet, facts: list[Facts], problems: list[str]) -> list[int]:
    labels = _usual_labels(data, mask_values(facts), {value for each in facts for value in each.solid}, problems)
    problems += [] if data.class_names else _other_background(facts, labels)
    return labels


def mask_values(facts: list[Facts]) -> dict[Path, list[int]]:
    return {path: found for each in facts for path, found in each.values.items()}


def not_raters(data: DataSet, facts: list[Facts]) -> list[str]:
    """One rater may be much stricter than another, so nested masks pass where they are listed as raters."""
    return _apart(facts) or ([] if data.lists_raters else _nested(facts))


def _usual_labels(data: DataSet, values: dict[Path, list[int]], solid: set[int], problems: list[str]) -> list[int]:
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
    used = {each for found in mask_values(facts).values() for each in found}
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


def _nested(facts: list[Facts]) -> list[str]:
    """So are a file for an organ and one for a part of it, such as the optic disc and its cup."""
    pairs = defaultdict(list)
    for each in facts:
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
