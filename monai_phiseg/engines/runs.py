"""A run's own folder in the bundle: which run it holds, and its replacement by another."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from monai_phiseg.engines import packaging
from monai_phiseg.engines.model import METADATA
from monai_phiseg.errors import InputError
from monai_phiseg.io.records import other_settings, read_record


class RunFolder:
    """It holds the plan, the split and the log, and until the end the checkpoint and the cache."""

    def __init__(self, bundle: Path) -> None:
        self.bundle, self.path, self.replaced = bundle, bundle / "training", bundle / "training.replaced"
        self.record, self.checkpoint, self.cache = (self.path / name for name in ("run.json", "checkpoint.pt", "cache"))

    def same_run(self, asked: dict[str, Any], overwrite: bool) -> dict[str, Any] | None:
        """The record of a run with the same settings and data, to be carried on. Refuses to replace any other."""
        self._settle()  # after a run that was killed
        run = self._read()
        if run and all(run.get(key, value) == value for key, value in asked.items()):  # not every record has a start
            if run["finished"] and (self.bundle / METADATA).exists() and not overwrite:
                return run
            if not run["finished"] and (self.checkpoint.exists() or not overwrite):
                return run
        unknown = [self.replaced] if run else [self.path, self.replaced]
        for path in unknown:
            if path.exists() and any(path.iterdir()):
                raise InputError(f"{path}: it is in the way, and is no earlier training; choose another output folder")
        results = (*(self.bundle / name for name in packaging.FILES[::-1]), self.checkpoint)
        if not overwrite and (in_the_way := [path for path in results if path.exists()]):
            raise other_settings(in_the_way[0])
        return None

    @contextmanager
    def emptied(self) -> Iterator[None]:
        """For a new run. If that stops before its first checkpoint, the earlier one comes back."""
        if self.record.exists():
            shutil.rmtree(self.cache, ignore_errors=True)
            self.path.rename(self.replaced)
        try:
            yield
        finally:
            self._settle()

    def _settle(self) -> None:
        if not (self.replaced / self.record.name).exists():
            return
        run = self._read()
        if run and (run["finished"] or self.checkpoint.exists()):
            shutil.rmtree(self.replaced)
            return
        if run:
            shutil.rmtree(self.path)
        self.replaced.replace(self.path)

    def _read(self) -> dict[str, Any] | None:
        return read_record(self.record) if self.record.exists() else None
