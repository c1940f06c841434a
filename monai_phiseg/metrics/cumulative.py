"""The metrics as MONAI metric classes, which gather over batches and over DDP ranks."""

from typing import Any

import torch
from monai.metrics import CumulativeIterationMetric
from torch import Tensor

from monai_phiseg.distributed import gather
from monai_phiseg.metrics.functional import compute_ged, compute_hungarian_iou, compute_sncc


class _MeanMetric(CumulativeIterationMetric):
    def _sync(self) -> None:
        # MONAI's own gathering hangs when one rank has had no case.
        if not self._synced:
            values = torch.stack(self._buffers[0]).cpu() if self._buffers else torch.empty(0)
            self._synced_tensors, self._synced = [torch.cat(gather(values))], True

    def aggregate(self) -> Tensor:
        """The mean over all images so far, skipping those whose value is NaN."""
        return self.get_buffer().nanmean()


class GEDMetric(_MeanMetric):
    """`compute_ged`, called as `metric(samples, raters)`."""

    def __init__(self, num_classes: int = 2, unbiased: bool = False) -> None:
        super().__init__()
        self.num_classes, self.unbiased = num_classes, unbiased

    def _compute_tensor(self, y_pred: Tensor, y: Any = None, **kwargs: Any) -> Tensor:
        return compute_ged(y_pred, y, self.num_classes, self.unbiased)


class HungarianIoUMetric(_MeanMetric):
    """`compute_hungarian_iou`, called as `metric(samples, raters)`."""

    def __init__(self, num_classes: int = 2) -> None:
        super().__init__()
        self.num_classes = num_classes

    def _compute_tensor(self, y_pred: Tensor, y: Any = None, **kwargs: Any) -> Tensor:
        return compute_hungarian_iou(y_pred, y, self.num_classes)


class SNCCMetric(_MeanMetric):
    """`compute_sncc`, called as `metric(probabilities, raters)`."""

    def _compute_tensor(self, y_pred: Tensor, y: Any = None, **kwargs: Any) -> Tensor:
        return compute_sncc(y_pred, y)

    @property
    def skipped(self) -> int:
        """How many images had a constant map, and so no correlation."""
        return int(self.get_buffer().isnan().sum())
