"""Refusing the settings that nothing reads, and the values that cannot be meant."""

import difflib
import inspect
import math
import pydoc
import re
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any

import numpy as np

from monai_phiseg.data.plan import lps_axes
from monai_phiseg.engines.config import as_text, reachable
from monai_phiseg.errors import InputError
from monai_phiseg.io.volume import dicom_modality

# MONAI's own entry points, and what its experiment tracking adds.
_MONAI_KEYS = {"_meta_", "initialize", "run", "finalize", "imports", "save_execute_config", "displayable_configs"}
_COUNTS = ("epochs", "steps_per_epoch", "batch_size", "val_interval", "num_samples", "val_samples", "interval_samples")
_SWITCHES = ("overwrite", "levels", "presence", "fit_to_patch", "one_object", "needs_point", "one_rater")


type Rule = tuple[Callable[[Any], Any], str]  # a test, and what to use if it fails
type Rules = dict[Any, Rule]
_SWITCH: Rule = (lambda value: value in (False, True), "False or True")
_FROM_ONE: Rule = (lambda value: _is_whole(value, 1), "a whole number from 1 up")
_RULES: Rules = {
    **dict.fromkeys(_COUNTS, (lambda value: type(value) is int and value >= 1, "a whole number from 1 up")),
    **dict.fromkeys(_SWITCHES, _SWITCH),
    "seed": (lambda value: type(value) is int and 0 <= value < 2**64, "a whole number from 0 up, below 2^64"),
    "temperature": (
        lambda value: _is_number(value) or _all(value, _is_number),
        "a number, or a list with one per latent level",
    ),
    "spatial_dims": (lambda value: value in (2, 3), "2 or 3"),
    "patch_size": (lambda value: _is_size(value, (2, 3)), "a list with a number of voxels per axis"),
    "crop_size": (lambda value: _is_size(value, (0, 2)), "a list with a number of voxels per axis"),
}
# A model that has been trained with other values still runs.
_RULES_OF_NEW: Rules = {
    "labels": (
        lambda value: _all(value, _is_whole) and len(set(value)) == len(value) > 1,
        "a list with each class's value in the masks, background first, such as [0, 1]",
    ),
    "in_channels": _FROM_ONE,
    "quarter_turns": _SWITCH,
    "strides": (
        lambda value: _all(value, lambda each: _is_whole(each, 1) or _is_size(each, (2, 3))),
        "a list with, per level, a whole number from 1 up or one per axis",
    ),
    "class_names": (lambda value: isinstance(value, list | tuple), "a list with a name for each of the labels"),
    "flip_axes": (lambda value: _all(value, lambda axis: axis in (0, 1, 2)), "a list of the axes 0, 1 and 2, or []"),
    "axcodes": (
        lambda value: sorted(lps_axes(str(value))) == [0, 1, 2],
        "one letter for each axis, such as LPS or RAS",
    ),
    "spacing": (
        lambda value: _all([*value.values()] if isinstance(value, dict) else [value], _is_spacing),
        "a list with, per axis, a size in mm, [smallest, largest] or null",
    ),
    "intensity": (lambda value: _is_component(value), "a transform, as in configs/ct.yaml"),
}
# For the arguments of this package's components: by name, or else by type.
_ARGUMENT_RULES: Rules = {
    "width": (lambda value: _is_positive(value), "a number above 0"),
    "max_norm": (lambda value: value == math.inf or _is_positive(value), "a number above 0, or null for no clipping"),
    **dict.fromkeys(("interval_samples", "num_samples"), _FROM_ONE),
    "lean": (lambda value: _is_number(value), "a number"),
    "level_weights": (lambda value: isinstance(value, str) or _all(value, _is_number), "a name or a list of numbers"),
    "extra": (lambda value: _is_component(value), "a loss, such as {_target_: DiceCELoss}"),
    "temperature": _RULES["temperature"],
    "strides": _RULES_OF_NEW["strides"],
    bool: _SWITCH,
    str: (lambda value: isinstance(value, str), "a name"),
    float: (lambda value: value == math.inf or (_is_number(value) and value >= 0), "a number from 0 up"),
    **dict.fromkeys((int, int | None), (lambda value: _is_whole(value, 0), "a whole number from 0 up")),
    Sequence[int] | None: (
        lambda value: _all(value, lambda each: _is_whole(each, 1)),
        "a list of whole numbers from 1 up",
    ),
}


def check_settings(config: dict[str, Any], known: dict[str, Any], new: Container[str]) -> None:
    """`known` is the template, and `new` what no trained model has set. Numbers and modalities get their usual form."""
    _refuse_unread(config, known, new)
    for key, value in config.items():
        if value is None or _is_computed(value):
            continue
        if key in ("temperature", "spacing"):
            config[key] = value = _with_numbers(value)
        _check(key, value, _RULES.get(key) or (_RULES_OF_NEW.get(key) if key in new else None))
        if key in ("learning_rate", "memory_gb"):
            config[key] = _number(key, value)
        if key == "modality" and value:
            config[key] = dicom_modality(value)


def check_arguments(settings: dict[str, Any]) -> None:
    """Check our components in these settings before any is built. In every component, 1e-3 becomes a number."""
    for path, component in _components(settings):
        is_ours = str(component["_target_"]).startswith("monai_phiseg.")
        target = pydoc.locate(component["_target_"]) if is_ours else None
        parameters = inspect.signature(target).parameters if callable(target) else {}
        for name in component:
            component[name] = value = _with_numbers(component[name])
            if name in parameters and value is not None and not _is_computed(value):
                _check(
                    path + name, value, _ARGUMENT_RULES.get(name) or _ARGUMENT_RULES.get(parameters[name].annotation)
                )


def _components(value: Any, path: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(value, dict) and "_target_" in value:
        yield path, value
    for key, item in value.items() if isinstance(value, dict) else enumerate(value if isinstance(value, list) else ()):
        yield from _components(item, f"{path}{key}#")


def _check(key: str, value: Any, rule: Rule | None) -> None:
    if rule and not rule[0](value):
        raise InputError(f"{key} is {value!r}; use {rule[1]}")


def _refuse_unread(config: dict[str, Any], known: dict[str, Any], new: Container[str]) -> None:
    """A `new` setting that is neither in `known` nor referred to from there."""
    read = {*reachable(config, [*known, *_MONAI_KEYS])}
    unread = [(key, [*known]) for key in config if key in new and key not in read]
    for section in ("train", "validate"):
        used = [*known.get(section, ()), *_sections(config, section)]
        unread += [
            (f"{section}#{key}", [f"{section}#{name}" for name in used])
            for key in config.get(section, ())
            if key not in used
        ]
    for key, choices in unread:
        close = difflib.get_close_matches(str(key), choices, n=1)
        raise InputError(
            f"nothing reads the setting '{key}'; " + (f"did you mean '{close[0]}'?" if close else "remove it")
        )


def _sections(config: dict[str, Any], section: str) -> list[str]:
    text = as_text(config)
    return [key for key in config.get(section, ()) if f"@{section}::{key}" in text]


def _number(key: str, value: Any) -> float:
    try:
        number = float(value)
    except TypeError, ValueError:
        number = math.nan
    if not number >= 0:
        raise InputError(f"{key} is {value!r}; use a number from 0 up")
    return number


def _with_numbers(value: Any) -> Any:
    """YAML reads 1e-3 as text."""
    if isinstance(value, list):
        return [_with_numbers(each) for each in value]
    is_number = isinstance(value, str) and re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+", value)
    return float(value) if is_number else value


def _is_component(value: Any) -> bool:
    return isinstance(value, dict) or callable(value)


def _is_computed(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(("$", "@", "%"))


def _all(values: Any, test: Callable[[Any], bool]) -> bool:
    return isinstance(values, list | tuple) and all(_is_computed(each) or test(each) for each in values)


def _is_whole(value: Any, least: float = -math.inf) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool) and bool(value >= least)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number) and math.isfinite(value)


def _is_positive(value: Any) -> bool:
    return _is_number(value) and bool(value > 0)


def _is_size(value: Any, lengths: tuple[int, ...]) -> bool:
    return _all(value, lambda length: _is_whole(length, 1)) and len(value) in lengths


def _is_spacing(value: Any) -> bool:
    return _all(value, lambda each: each is None or _is_positive(each) or _all(each, _is_positive)) and len(value) <= 3
