"""How `loss(net(image), label)` reaches the posterior, which needs the image and the label together.

In training, the network's output carries an autograd node that holds the network, the image and its features. The
loss finds that node and runs the posterior. Unlike an attribute, a Tensor subclass or state on the network, the node
survives DDP, MetaTensor and `torch.compile`. It takes every parameter as an input, so that DDP waits for all of them.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from monai_phiseg.errors import InputError

if TYPE_CHECKING:
    from monai_phiseg.networks.base import SamplingNetwork

# Nodes that pass their input on unchanged: clones, casts, MetaTensor's alias, and DDP's sink.
_TRANSPARENT = ("CloneBackward", "ToCopyBackward", "AliasBackward", "_DDPSinkBackward")


@dataclass
class Context:
    network: SamplingNetwork
    image: Tensor
    conditions: list[Tensor]
    autocast: torch.dtype | None


class _Carry(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, context: Context, logits: Tensor, *parameters: Tensor) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.phiseg_context = context
        return logits.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[None, ...]:
        if gradient is not None:
            raise InputError(
                "PHiSeg's output went into another loss, which would leave its posterior untrained; "
                "use PHiSegLoss() on it directly, or PHiSegLoss(extra=your_loss) to keep yours"
            )
        return (None,) * len(ctx.needs_input_grad)


class _Tie(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loss: Tensor, pred: Tensor) -> Tensor:
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None


@torch._disable_dynamo  # the public `torch.compiler.disable` would load the compiler on import
def attach_context(network: SamplingNetwork, image: Tensor, conditions: list[Tensor]) -> Tensor:
    """The mean prediction, carrying what the loss needs."""
    device = image.device.type
    autocast = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
    training = [module for module in network.modules() if module.training]
    try:
        for module in training:  # noiseless draws must not shift the norms' statistics
            module.training = False
        with torch.no_grad(), torch.autocast(device, autocast, enabled=autocast is not None, cache_enabled=False):
            logits = network.predict_mean(conditions, list(image.shape[2:]))
    finally:
        for module in training:
            module.training = True
    context = Context(network, image, conditions, autocast)
    return _Carry.apply(context, logits, *(p for p in network.parameters() if p.requires_grad))


def find_context(pred: Tensor) -> Context | None:
    node: Any = pred.grad_fn
    while node is not None and type(node).__name__.startswith(_TRANSPARENT):
        node = node.next_functions[0][0]
    return getattr(node, "phiseg_context", None)


def tie(loss: Tensor, pred: Tensor) -> Tensor:
    """Make the backward pass visit `pred`, with no gradient. DDP's `static_graph` starts its work there."""
    return _Tie.apply(loss, pred)
