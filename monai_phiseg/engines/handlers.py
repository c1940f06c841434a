"""Ignite handlers: the metrics for any MONAI evaluator, and the trainer's progress and log."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ignite.engine import Engine, Events
from monai.handlers import IgniteMetricHandler
from tqdm import tqdm

from monai_phiseg import distributed
from monai_phiseg.metrics import GEDMetric, HungarianIoUMetric, SNCCMetric


def _unchanged(output: Any) -> Any:
    return output


class MeanGED(IgniteMetricHandler):
    """`GEDMetric` of the (samples, raters) that `output_transform` picks.

    Lower is better. As a key metric it needs `metric_cmp_fn=operator.lt` in the evaluator, and
    `key_metric_negative_sign=True` in `CheckpointSaver`.
    """

    def __init__(self, num_classes: int = 2, unbiased: bool = False, output_transform: Callable = _unchanged) -> None:
        super().__init__(GEDMetric(num_classes, unbiased), output_transform=output_transform)


class MeanHungarianIoU(IgniteMetricHandler):
    """`HungarianIoUMetric` of the (samples, raters) that `output_transform` picks."""

    def __init__(self, num_classes: int = 2, output_transform: Callable = _unchanged) -> None:
        super().__init__(HungarianIoUMetric(num_classes), output_transform=output_transform)


class MeanSNCC(IgniteMetricHandler):
    """`SNCCMetric` of the (probabilities, raters) that `output_transform` picks."""

    def __init__(self, output_transform: Callable = _unchanged) -> None:
        super().__init__(SNCCMetric(), output_transform=output_transform)


class Progress:
    """A bar on a terminal, and a line per epoch. Every metric also goes to TensorBoard, in `log_dir`."""

    def __init__(self, log_dir: str | Path) -> None:
        self.log_dir = log_dir

    def attach(self, engine: Engine) -> None:
        if distributed.rank() == 0:
            engine.add_event_handler(Events.STARTED, self._start)
            engine.add_event_handler(Events.ITERATION_COMPLETED, lambda: self.bar.update())
            engine.add_event_handler(Events.EPOCH_COMPLETED, self._report)
            engine.add_event_handler(Events.COMPLETED, self._close)

    def _start(self, engine: Any) -> None:
        from torch.utils.tensorboard import SummaryWriter

        state, self.began = engine.state, time.monotonic()
        self.writer = SummaryWriter(str(self.log_dir), purge_step=state.iteration + 1)
        self.writer.flush()  # its thread must not write after a failed run's folder is gone
        steps = state.max_epochs * state.epoch_length
        self.bar = tqdm(desc="training", total=steps, initial=state.iteration, unit="step", leave=False, disable=None)

    def _report(self, engine: Any) -> None:
        state = engine.state
        for name, value in state.metrics.items():
            self.writer.add_scalar(name, value, state.iteration)
        self.writer.flush()
        if "val_ged" in state.metrics or state.epoch % max(1, state.max_epochs // 20) == 0:
            shown = "".join(
                f"  {name} {state.metrics[name]:.4f}" for name in ("loss", "val_ged") if name in state.metrics
            )
            self.bar.clear()
            distributed.say(f"epoch {state.epoch}/{state.max_epochs}  {time.monotonic() - self.began:.0f} s{shown}")

    def _close(self) -> None:
        self.bar.close()
        self.writer.close()
