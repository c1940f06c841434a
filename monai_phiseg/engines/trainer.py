"""The training loop: schedule, validation, the best weights, and checkpoints to resume from."""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from monai.engines import Trainer
from torch import Tensor

from monai_phiseg import distributed
from monai_phiseg.allocator import keep_freed_memory
from monai_phiseg.analysis.statistics import t_test_p_value
from monai_phiseg.data import PatchLoader
from monai_phiseg.engines.step import TrainStep
from monai_phiseg.engines.teacher import PresenceTeacher
from monai_phiseg.engines.weights import load_file, save_file
from monai_phiseg.errors import InputError
from monai_phiseg.io.records import FORMAT_VERSION


class PHiSegTrainer(Trainer):
    """A MONAI trainer that leaves the network with its last weights, unless validation shows earlier ones to be better.

    Each epoch seeds its own noise and data from `seed`, its number and the rank. A run that resumes from the
    checkpoint of any epoch therefore ends as an unbroken one does.

    After an epoch, `state.metrics` holds the means of the loss's terms, and `val_ged` if it was validated.

    Args:
        validate: gives one score per validation case, whose mean is the GED.
        val_interval: epochs between validations. The last epoch is always validated.
        checkpoint: the file to resume from and to save to.
        checkpoint_seconds: the least time between checkpoints.
        warmup: the share of the steps over which the learning rate rises.
        decay: let it then fall to zero along a cosine.
        presence_passes: after so many passes over the images, a `PresenceTeacher` takes over from the raters.
        presence_steps: but not before this step.
        significance: weights are passed over if a paired t-test at this level finds them worse than the lowest GED so
            far. On few cases, the lowest is often a half-trained network's luck. At 0.5, the lowest always wins.
    """

    def __init__(
        self,
        max_epochs: int,
        train_data_loader: PatchLoader,
        step: TrainStep,
        validate: Callable[[], Tensor],
        val_interval: int,
        checkpoint: str | Path,
        checkpoint_seconds: float = 30.0,
        warmup: float = 0.03,
        decay: bool = True,
        presence_passes: float = 17,
        presence_steps: int = 5000,
        seed: int = 0,
        train_handlers: Sequence | None = None,
        significance: float = 0.05,
    ) -> None:
        super().__init__(step.device, max_epochs, train_data_loader, decollate=False)
        self.loader, self.step, self.network, self.optimizer = train_data_loader, step, step.network, step.optimizer
        self.validate, self.val_interval, self.significance = validate, val_interval, significance
        self.warmup, self.decay, self.seed = warmup, decay, seed
        self.checkpoint, self.checkpoint_seconds, self.saved_at = Path(checkpoint), checkpoint_seconds, time.monotonic()
        self.best: dict[str, Any] = {"ged": math.inf, "epoch": 0, "weights": None}
        self.sums = torch.zeros(())
        one_pass = self.loader.images / (self.loader.batch_size * distributed.world_size())
        last = max(presence_steps, round(presence_passes * one_pass))
        is_long = max_epochs * len(self.loader) > last
        self.teacher = PresenceTeacher(step, last) if self.network.presence and is_long else None
        self.add_event_handler(Events.EPOCH_STARTED, self._begin_epoch)
        self.add_event_handler(Events.EPOCH_COMPLETED, self._end_epoch)
        self._register_handlers(train_handlers or ())
        self.add_event_handler(Events.STARTED, self._resume_weights)  # after any handler that loads starting weights
        self.logger.disabled = True  # it would repeat each error

    def run(self) -> None:  # type: ignore[override]
        found = load_file(self.checkpoint) if distributed.rank() == 0 and self.checkpoint.exists() else None
        self.resumed = distributed.gather(found)[0]
        if self.resumed:
            self.best, self.state.epoch = self.resumed["best"], self.resumed["epoch"]
            self.state.iteration = self.state.epoch * self.state.epoch_length
        if self.state.epoch < self.state.max_epochs:
            try:
                super().run()
            finally:
                keep_freed_memory(False)
        self.network.load_state_dict(self.best["weights"])

    def _resume_weights(self) -> None:
        if self.resumed:
            self.network.load_state_dict(self.resumed["network"])
            self.optimizer.load_state_dict(self.resumed["optimizer"])
            if self.teacher:
                self.teacher.average.load_state_dict(self.resumed["teacher"])

    def _begin_epoch(self) -> None:
        self.loader.rng = np.random.default_rng([self.seed, self.state.epoch, distributed.rank()])
        torch.manual_seed(self.loader.rng.integers(2**62))
        keep_freed_memory(self.step.device.type == "cpu")
        self.network.train()
        self.sums = torch.zeros((), device=self.step.device)
        self.state.metrics.clear()

    def _iteration(self, engine: Any, batchdata: Any) -> dict[str, Tensor]:
        total = self.state.max_epochs * self.state.epoch_length
        rising = self.state.iteration / max(1, self.warmup * total)
        falling = (1 + math.cos(math.pi * (self.state.iteration - 1) / total)) / 2 if self.decay else 1
        image, raters, weights = batchdata
        if self.teacher:
            self.teacher.before_step(self.state.iteration)
        terms = self.step(image, raters, weights, min(rising, falling))
        self.sums = self.sums + torch.stack(list(terms.values()))
        return terms

    def _end_epoch(self) -> None:
        state = self.state
        means = torch.stack(distributed.gather(self.sums.cpu())).mean(0) / state.epoch_length
        distributed.share(self.network.buffers())
        weights = {name: value.detach().to("cpu", copy=True) for name, value in self.network.state_dict().items()}
        if not all(value.isfinite().all() for value in (means, *weights.values())):
            raise InputError(
                f"training stopped in epoch {state.epoch}: the loss is no longer finite, and those weights were not "
                "saved; lower learning_rate"
            )
        state.metrics.update(zip(state.output, means.tolist(), strict=True))
        if state.epoch % self.val_interval == 0 or state.epoch == state.max_epochs:
            keep_freed_memory(False)  # whole volumes rely on fresh pages, which take no memory until they are written
            scores = self.validate()
            state.metrics["val_ged"] = float(scores.mean())
            excess = scores - self.best.get("lowest", self.best["ged"])
            if excess.mean() < 0:
                self.best["lowest"] = scores
            # One-sided. Where there is no test, as of one case, p is NaN and the lower GED wins.
            if excess.mean() <= 0 or t_test_p_value(excess.double().numpy()) / 2 >= self.significance:
                self.best |= {"ged": state.metrics["val_ged"], "epoch": state.epoch, "weights": weights}
        due = "val_ged" in state.metrics or time.monotonic() - self.saved_at >= self.checkpoint_seconds
        if due and distributed.rank() == 0:
            content = {"epoch": state.epoch, "network": weights, "optimizer": self.optimizer.state_dict()}
            content |= {"teacher": self.teacher.average.state_dict()} if self.teacher else {}
            save_file({"format_version": FORMAT_VERSION, "best": self.best, **content}, self.checkpoint)
            self.saved_at = time.monotonic()
