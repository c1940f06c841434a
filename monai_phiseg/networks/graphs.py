"""CUDA graphs. These networks are so small that launching their kernels one by one takes longer than running them."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class Graphed:
    """Call a function of tensors, through one captured graph per set of shapes once they have recurred.

    The function must not wait for the device. What it returns is overwritten by the next call. Tensors that are not
    on CUDA, and shapes beyond the first `limit` captured, go straight to the function.
    """

    def __init__(self, function: Callable[..., Any], warmup: int = 2, limit: int = 8) -> None:
        self.function, self.warmup, self.limit = function, warmup, limit
        self.calls: Counter[tuple] = Counter()
        self.graphs: dict[tuple, tuple[torch.cuda.CUDAGraph, list[Tensor], Any]] = {}
        self.stream: torch.cuda.Stream | None = None

    def __call__(self, *tensors: Tensor) -> Any:
        key = tuple((tensor.shape, tensor.dtype) for tensor in tensors)
        if not tensors[0].is_cuda or (key not in self.graphs and len(self.graphs) >= self.limit):
            return self.function(*tensors)
        with torch.cuda.device(tensors[0].device):
            if key not in self.graphs:
                self.calls[key] += 1
                if self.calls[key] <= self.warmup:
                    return self._on_own_stream(tensors)
                self.graphs[key] = self._capture(tensors)
            graph, inputs, output = self.graphs[key]
            for static, tensor in zip(inputs, tensors, strict=True):
                static.copy_(tensor)
            graph.replay()
        return output

    def _on_own_stream(self, tensors: tuple[Tensor, ...]) -> Any:
        """A real call, which also lets cuDNN, autograd and optimisers set up what a capture may not."""
        self.stream = self.stream or torch.cuda.Stream()
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            output = self.function(*tensors)
        torch.cuda.current_stream().wait_stream(self.stream)
        return output

    def _capture(self, tensors: tuple[Tensor, ...]) -> tuple[torch.cuda.CUDAGraph, list[Tensor], Any]:
        graph, inputs = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in tensors]
        pool = next((earlier.pool() for earlier, _, _ in self.graphs.values()), None)
        with torch.cuda.graph(graph, pool=pool, stream=self.stream):
            output = self.function(*inputs)
        return graph, inputs, output
