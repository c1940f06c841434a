"""One training step: the optimiser, capture in a graph, and the presence teacher."""

import pytest
import torch
from common import small

from monai_phiseg import PHiSegLoss
from monai_phiseg.engines import Muon, TrainStep
from monai_phiseg.engines.optimizer import orthogonalise, orthogonalise_each
from monai_phiseg.engines.teacher import PresenceTeacher
from monai_phiseg.networks.base import presence_score
from monai_phiseg.transforms import BatchAugment


def test_muon_steps_as_torchs_does_on_a_matrix():
    start, gradients = torch.randn(16, 32, 3, 3), torch.randn(3, 16, 32, 3, 3)
    ours, theirs = torch.nn.Parameter(start.clone()), torch.nn.Parameter(start.flatten(1).clone())
    optimizers = (
        Muon([ours], lr=0.1, weight_decay=0.1),
        torch.optim.Muon([theirs], 0.1, 0.1, 0.9, adjust_lr_fn="match_rms_adamw"),
    )
    for gradient in gradients:
        ours.grad, theirs.grad = gradient, gradient.flatten(1)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours.flatten(1), theirs, atol=0.01, rtol=0)
    assert (torch.linalg.svdvals(orthogonalise(torch.randn(2, 50, 20))) - 1).abs().max() < 0.35


def test_kernels_that_are_padded_into_one_batch_as_on_a_gpu_come_out_as_they_do_alone(monkeypatch):
    monkeypatch.setattr("monai_phiseg.engines.optimizer.fast_dtype", lambda _: torch.float32)
    kernels = [torch.randn(shape) for shape in ((16, 3, 3, 24), (48, 1, 1, 16), (32, 3, 3, 3, 16))]
    alone = [orthogonalise(kernel.flatten(1)[None]).reshape(kernel.shape) for kernel in kernels]
    orthogonalise_each(kernels)
    torch.testing.assert_close(kernels, alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("dims", "presence"), [(2, True), (3, False)])
def test_the_step_never_reads_a_value_back_so_a_graph_can_capture_it(dims, presence, monkeypatch):
    network, augment = small(dims, 3, presence=presence).train(), BatchAugment([16] * dims, [0, 1], True)
    optimizer = Muon(network.parameters(), fused=True)
    step = TrainStep(network, PHiSegLoss(per="foreground", energy_weight=1), optimizer, augment)
    batch = (
        torch.randn(2, 1, *augment.window_size),
        torch.randint(3, (2, 2, *augment.window_size)),
        torch.full((2, 2), 0.5),
    )
    if presence:
        PresenceTeacher(step, 0).before_step(1)
    for name in ("item", "tolist", "numpy", "cpu", "nonzero", "__bool__", "__float__", "__int__", "__index__"):
        monkeypatch.setattr(torch.Tensor, name, lambda *_, name=name: pytest.fail(f"the step called {name}"))
    terms = step(*batch)
    monkeypatch.undo()
    assert terms["loss"].isfinite()


@pytest.mark.parametrize(("last_step", "expected"), [(1, 0.5), (100, 1.0)])
def test_after_its_last_step_presence_keeps_to_the_teacher(last_step, expected):
    network, augment = small(presence=True).train(), BatchAugment([16, 16], warp_share=0)
    network.scale_presence(0)  # a chance of one half, where every rater marks something
    loss = PHiSegLoss(elbo_weight=0, energy_weight=1)
    step = TrainStep(network, loss, torch.optim.Adam(network.parameters(), 0.01), augment)
    teacher, image = PresenceTeacher(step, last_step), torch.randn(8, 1, 16, 16)
    for number in range(1, 41):
        teacher.before_step(number)
        step(image, torch.ones(8, 1, 16, 16, dtype=torch.uint8), torch.ones(8, 1))
    assert torch.special.ndtr(presence_score(network.mean_prior(image))).mean().item() == pytest.approx(
        expected, abs=0.1
    )
