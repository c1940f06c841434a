"""A bundle's config while it runs: what it refers to, and its completion from a trained model."""

import copy
import inspect
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml
from monai.bundle import ConfigParser, ConfigWorkflow, ReferenceResolver

from monai_phiseg.engines.model import TEMPLATE
from monai_phiseg.errors import InputError
from monai_phiseg.io.digests import digest
from monai_phiseg.io.records import as_json

# Everything that these refer to, directly or not, defines a trained model.
MODEL_ROOTS = ("network_def", "preprocessing", "inferer", "postprocessing", "class_names", "modality")


def running_workflow() -> ConfigWorkflow:
    """The workflow that is building us. MONAI gives a config's items no other way to see the whole config."""
    frame = inspect.currentframe()
    while frame is not None:
        if isinstance(frame.f_locals.get("self"), ConfigWorkflow):
            return frame.f_locals["self"]
        frame = frame.f_back
    raise RuntimeError("a Job can only be built by a ConfigWorkflow, as `python -m monai.bundle run` makes")


def read_config(path: Path) -> dict[str, Any]:
    try:
        config = ConfigParser.load_config_file(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from error
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"{path}: it is not a valid .yaml or .json config ({' '.join(str(error).split())})") from error
    if not isinstance(config, dict):
        raise InputError(f"{path}: it holds no settings; write one 'name: value' per line")
    return config


def template(name: str) -> dict[str, Any]:
    return read_config(TEMPLATE / "configs" / f"{name}.yaml")


def reachable(config: dict[str, Any], roots: Iterable[str]) -> list[str]:
    """The `roots`, and the top-level keys that they refer to, directly or not, in the config's order."""
    found, waiting = set(), list(roots)
    while waiting:
        if (key := waiting.pop()) in config and key not in found:
            found.add(key)
            waiting += _references(config[key])
    return [key for key in config if key in found]


def _references(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield from (name.split("::")[0] for name in ReferenceResolver.match_refs_pattern(value))
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _references(item)


def model_settings(config: dict[str, Any]) -> dict[str, Any]:
    return {key: config[key] for key in reachable(config, MODEL_ROOTS)}


def model_digest(config: dict[str, Any]) -> str:
    return digest(json.loads(json.dumps(as_json(model_settings(config))).replace("#", "::")))


def adopt_model(config: dict[str, Any], root: Path, defaults: dict[str, Any]) -> None:
    """Take a trained bundle's definition of the model, wherever `config` has not been changed from `defaults`."""
    for key, value in model_settings(read_config(root / "configs" / "inference.yaml")).items():
        if key not in config or (key in defaults and as_text(config[key]) == as_text(defaults[key])):
            config[key] = copy.deepcopy(value)
        elif lacks_architecture(config[key]) and isinstance(value, dict) and "architecture" in value:
            config[key]["architecture"] = value["architecture"]  # changing another argument does not give it up


def changed(config: dict[str, Any], trained: dict[str, Any]) -> dict[str, Any]:
    """The top-level settings that are not as a trained bundle has them."""
    return {
        key: value for key, value in config.items() if key not in trained or as_text(value) != as_text(trained[key])
    }


def lacks_architecture(definition: Any) -> bool:
    """Whether this defines a PHiSeg, and names no architecture."""
    is_phiseg = isinstance(definition, dict) and definition.get("_target_", "").endswith(".PHiSeg")
    return is_phiseg and "architecture" not in definition


def as_text(value: Any) -> str:
    return repr(value).replace("#", "::")


def to_yaml(config: dict[str, Any]) -> str:
    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

        def represent_list(self, data: Any) -> Any:
            inline = not any(isinstance(item, dict) for item in data)
            return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=inline)

    Dumper.add_representer(list, Dumper.represent_list)
    return yaml.dump(config, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=120)
