"""PHiSeg's objective: the weighted evidence bound, and optionally the energy score of the prior's samples."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_phiseg.errors import InputError
from monai_phiseg.losses.functional import energy_score, gaussian_kl
from monai_phiseg.metrics.functional import check_values
from monai_phiseg.networks.base import SamplingNetwork, TrainingPass, presence_score
from monai_phiseg.networks.blocks import plain, pool, with_background
from monai_phiseg.networks.context import find_context, tie

LEVEL_WEIGHT_BASES = {"exact": 1.0, "paper": 2.0, "code": 4.0}


class PHiSegLoss(nn.Module):
    """`PHiSegLoss()(net(image), label)` trains a `PHiSeg`. Without a graph, as in validation, it is cross-entropy.

    The label is [B, 1, ...] class indices or [B, C, ...] one-hot. After a call, `terms` holds the parts for logging,
    in nats per image: `cross_entropy`, each level's `kl_0` (finest), `kl_1`, ..., and `energy` or `extra` if used.

    Args:
        level_weights: the weight of each level's KL, from fine to coarse: "paper" (1, 2, 4, ...), "code" (1, 4, 16,
            ..., as the authors released it), "exact" (all 1), or one number per level.
        deep_supervision: score every level's running sum of logits, not only the last.
        elbo_weight: the weight of the bound, after it is divided as `per` says.
        per: divide the bound by the number of voxels ("voxel"), of foreground voxels ("foreground"), or by nothing
            ("image"). "foreground" keeps its balance with the energy score whatever the sizes of image and object.
        energy_weight: the weight of the energy score.
        energy_samples: how many prior samples the energy score draws.
        extra: any loss of (logits, label), such as `DiceCELoss`, to apply to the mean prediction as well.
    """

    def __init__(
        self,
        level_weights: str | Sequence[float] = "paper",
        deep_supervision: bool = True,
        elbo_weight: float = 1.0,
        per: str = "voxel",
        energy_weight: float = 0.0,
        energy_samples: int = 4,
        extra: Callable[[Tensor, Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        if isinstance(level_weights, str) and level_weights not in LEVEL_WEIGHT_BASES:
            raise InputError(f"level_weights is {level_weights!r}; use {', '.join(LEVEL_WEIGHT_BASES)} or numbers")
        if per not in ("voxel", "foreground", "image"):
            raise InputError(f"per is {per!r}; use voxel, foreground or image")
        if energy_weight and energy_samples < 2:
            raise InputError(f"energy_samples is {energy_samples}; the energy score needs 2 or more")
        self.level_weights, self.deep_supervision = level_weights, deep_supervision
        self.elbo_weight, self.per, self.energy_weight = elbo_weight, per, energy_weight
        self.energy_samples = energy_samples if energy_weight else 0
        self.extra = extra
        self.terms: dict[str, Tensor] = {}

    @torch._disable_dynamo
    def forward(self, pred: Tensor, label: Tensor) -> Tensor:
        indices = _class_indices(plain(label), pred)
        context = find_context(pred)
        if context is None:
            if pred.requires_grad:
                raise InputError(
                    "PHiSegLoss needs PHiSeg's own output from training mode; call net.train(), and pass net(image) "
                    "on unchanged. To validate, use torch.no_grad()"
                )
            return F.cross_entropy(plain(pred).float(), indices[:, 0].long())
        with torch.autocast(pred.device.type, context.autocast, enabled=context.autocast is not None):
            loss = self.compute(
                context.network, context.image, indices, conditions=context.conditions, label=plain(label), check=False
            )
        return tie(loss, plain(pred))

    def compute(
        self,
        network: SamplingNetwork,
        image: Tensor,
        raters: Tensor,
        weights: Tensor | None = None,
        conditions: list[Tensor] | None = None,
        label: Tensor | None = None,
        chance: Tensor | None = None,
        check: bool = True,
    ) -> Tensor:
        """The explicit route, for any number of raters. Except to `check`, it never waits for the device.

        Args:
            network: the network to train.
            image: [B, channels, ...].
            raters: [B, R, ...] class indices. The posterior sees one of them, picked at random per image.
            weights: [B, R], each rater's share; 0 marks padding. Equal by default.
            conditions: `network.encode(image)`, if that has been run.
            label: what `extra` is given, if not the picked rater's indices.
            chance: [B], what the energy score holds `presence` to, if not the share of raters who mark something.
            check: refuse `raters` that are no class indices. On a GPU that is done at the first call alone, so later
                ones can be captured.
        """
        batch, size = len(image), list(image.shape[2:])
        if check and not torch.compiler.is_compiling() and (raters.is_cpu or not self.terms):
            check_values(raters, network.out_channels)
        if weights is None:
            weights = torch.full(raters.shape[:2], 1 / raters.shape[1], device=image.device)
        classes = torch.arange(network.out_channels, device=image.device).view(-1, *[1] * len(size))
        masks = (raters.unsqueeze(2) == classes).float()
        pick = (weights / torch.empty_like(weights).exponential_()).argmax(1)
        rows = torch.arange(batch, device=image.device)
        mask = masks[rows, pick]

        noise = network.draw_noise(image, self.energy_samples + (self.extra is not None))
        if self.extra is not None:
            for level in noise:
                level[:, -1] = 0
        result = network.training_pass(image, conditions or network.encode(image), mask, noise)

        with torch.autocast(image.device.type, enabled=False):
            foreground = masks[:, :, 1:].flatten(3)
            areas = foreground.sum((2, 3))
            terms: dict[str, Tensor] = {}
            divisor: dict[str, Tensor | int] = {
                "voxel": mask[0, 0].numel(),
                "foreground": (areas * weights).sum(1).mean().clamp(min=16),
            }
            loss = self.elbo_weight * self._bound(network, result, mask, terms) / divisor.get(self.per, 1)
            if self.energy_samples:
                terms["energy"] = self._energy(network, result, foreground, weights, areas > 0, chance)
                loss = loss + self.energy_weight * terms["energy"]
            if self.extra is not None:
                mean_logits = with_background(result.logits[0][:, -1:])[:, 0]
                terms["extra"] = self.extra(mean_logits, raters[rows, pick, None] if label is None else label)
                loss = loss + terms["extra"]
        self.terms = {name: value.detach() for name, value in terms.items()}
        return loss

    def _bound(self, network: SamplingNetwork, result: TrainingPass, mask: Tensor, terms: dict[str, Tensor]) -> Tensor:
        """The negative evidence bound, summed over each image and averaged over the batch."""
        prior, posterior = result.prior, result.posterior
        total, counted = mask.new_zeros(()), mask.new_ones(len(mask))
        if network.presence:  # that channel is summed out exactly, and an empty mask needs no more explaining
            counted = mask[:, 1:].flatten(1).amax(1)
            total = -torch.special.log_ndtr(presence_score(result.prior) * (2 * counted - 1)).mean()

        supervised = zip(
            result.logits if self.deep_supervision else result.logits[:1], network.logit_strides, strict=False
        )
        target, reached, errors = mask, [1] * network.spatial_dims, []
        for logits, factor in supervised:
            target, reached = pool(target, [a // b for a, b in zip(factor, reached, strict=True)]), factor
            log_probability = with_background(logits[:, :1])[:, 0].log_softmax(1)
            errors.append(-(target * log_probability).flatten(1).sum(1) * (mask.numel() / target.numel()))
        terms["cross_entropy"] = (torch.stack(errors).sum(0) * counted).mean()
        total = total + terms["cross_entropy"]

        width = network.latent_widths[-1] - network.presence
        for level, weight in enumerate(self._level_weights(len(prior.mean))):
            parameters = (posterior.mean, posterior.std, prior.mean, prior.std)
            kl = gaussian_kl(*(each[level][:, 0, :width] for each in parameters))
            terms[f"kl_{level}"] = (kl.flatten(1).sum(1) * counted).mean()
            total = total + weight * terms[f"kl_{level}"]
        return total

    def _energy(
        self,
        network: SamplingNetwork,
        result: TrainingPass,
        raters: Tensor,
        weights: Tensor,
        found: Tensor,
        chance: Tensor | None,
    ) -> Tensor:
        logits = result.logits[0][:, 1 : 1 + self.energy_samples]
        ranked = with_background(logits).flatten(3)
        samples = logits.sigmoid().flatten(3) if logits.shape[2] == 1 else ranked.softmax(2)[:, :, 1:]
        # Whole masks go forward and the probabilities' gradients go back. Soft masks alone would hide faint specks.
        samples = samples + ((ranked[:, :, 1:] == ranked.amax(2, keepdim=True)).float() - samples).detach()
        if not network.presence:
            return energy_score(samples, raters, weights).mean()
        # The score splits into the outlines' part and the squared error of the chance of finding anything, which is
        # known in closed form, so that its gradient has no sampling noise.
        weights = weights * found
        miss = torch.special.ndtr(presence_score(result.prior)) - (weights.sum(1) if chance is None else chance)
        return (energy_score(samples, raters, weights) + 2 * miss.square()).mean()

    def _level_weights(self, levels: int) -> Sequence[float]:
        if isinstance(self.level_weights, str):
            return [LEVEL_WEIGHT_BASES[self.level_weights] ** level for level in range(levels)]
        if len(self.level_weights) != levels:
            raise InputError(
                f"level_weights has {len(self.level_weights)} values, but there are {levels} latent levels"
            )
        return self.level_weights


def _class_indices(label: Tensor, pred: Tensor) -> Tensor:
    """[B, 1, ...] class indices from indices or one-hot, refusing what is neither."""
    classes = pred.shape[1]
    if label.shape not in (pred.shape, (pred.shape[0], 1, *pred.shape[2:])):
        raise InputError(
            f"the label has shape {list(label.shape)} and the prediction {list(pred.shape)}; "
            f"give the label 1 channel of class indices, or {classes} one-hot channels"
        )
    if label.shape[1] > 1:
        if ((label.sum(1, dtype=torch.float32) - 1).abs() > 0.01).any():
            raise InputError("the label's channels are not one-hot; if they are raters, pick one with RandRaterd")
        return label.float().max(1, keepdim=True).indices
    check_values(label, classes)
    return label
