"""The two-line swap, in the pipelines that people already have."""

import lightning
import pytest
import torch
from common import example, small
from monai.data import DataLoader, MetaTensor
from monai.engines import SupervisedTrainer
from monai.handlers import MeanDice, from_engine
from monai.inferers import sliding_window_inference
from monai.metrics import DiceMetric
from monai.networks import one_hot
from monai.transforms import AsDiscreted
from monai.utils import set_determinism
from torch.nn import functional as F

from monai_phiseg import PHiSeg, PHiSegLoss
from monai_phiseg.data import write_phantoms


def blobs(count, size=16):
    image = F.interpolate(torch.randn(count, 1, size // 8 + 1, size // 8 + 1), size=size, mode="bilinear") * 2
    return [{"image": MetaTensor(each), "label": MetaTensor((each > 0.5).float())} for each in image]


def network():
    return PHiSeg(2, 1, 2, channels=(8, 16, 16, 16))


def all_changed(trained, before):
    return all(not torch.equal(parameter, before[name]) for name, parameter in trained.named_parameters())


def snapshot(module):
    return {name: parameter.detach().clone() for name, parameter in module.named_parameters()}


@pytest.mark.parametrize(
    "optimiser", [lambda p: torch.optim.Adam(p, 3e-3), lambda p: torch.optim.SGD(p, 1e-2, 0.95, nesterov=True)]
)
def test_a_plain_loop_learns_and_validates_with_monais_tools(optimiser):
    net, loss = network(), PHiSegLoss()
    optimizer = optimiser(net.parameters())
    for batch in DataLoader(blobs(8 * 400), batch_size=8):
        optimizer.zero_grad()
        loss(net(batch["image"]), batch["label"]).backward()
        optimizer.step()
    batch = next(iter(DataLoader(blobs(4, 40), batch_size=4)))
    with torch.no_grad():
        logits = sliding_window_inference(batch["image"], (16, 16), 4, net.eval())
    assert (
        DiceMetric(include_background=False)(
            one_hot(logits.argmax(1, keepdim=True), 2), one_hot(batch["label"], 2)
        ).mean()
        > 0.75
    )


@pytest.mark.parametrize("options", [{}, {"accumulation_steps": 2}, {"amp": True}])
@pytest.mark.filterwarnings("ignore")
def test_supervised_trainer(options):
    net, device = network(), "cuda" if torch.cuda.is_available() else "cpu"
    before = snapshot(net.to(device))
    trainer = SupervisedTrainer(
        device,
        2,
        DataLoader(blobs(8), batch_size=2),
        net,
        torch.optim.Adam(net.parameters()),
        PHiSegLoss(),
        postprocessing=AsDiscreted(["pred", "label"], argmax=[True, False], to_onehot=2),
        key_train_metric={"dice": MeanDice(output_transform=from_engine(["pred", "label"]))},
        **options,
    )
    trainer.run()
    assert 0 <= trainer.state.metrics["dice"] <= 1 and all_changed(net, before)


@pytest.mark.filterwarnings("ignore")
def test_lightning_with_mixed_precision():
    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net, self.loss = network(), PHiSegLoss(energy_weight=1)

        def training_step(self, batch):
            return self.loss(self.net(batch["image"]), batch["label"])

        def validation_step(self, batch):
            self.log("loss", self.training_step(batch), batch_size=2)

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    module, loader = Module(), DataLoader(blobs(8), batch_size=2)
    before, quiet = snapshot(module), dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
    trainer = lightning.Trainer(
        accelerator="cpu", precision="bf16-mixed", max_epochs=1, accumulate_grad_batches=2, **quiet
    )
    trainer.fit(module, loader, loader)
    assert trainer.callback_metrics["loss"] > 0 and all_changed(module, before)


def test_torch_compile_gives_the_eager_gradients():
    image, gradients = torch.randn(2, 1, 16, 16), []
    for wrap in (lambda net: net, torch.compile):
        torch.manual_seed(0)
        net = small(channels=(4, 8)).train()
        wrap(PHiSegLoss())(wrap(net)(image), image > 0).backward()
        gradients.append([parameter.grad for parameter in net.parameters()])
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("switch", [[], ["--unet"]])
def test_the_example_runs_either_way(tmp_path, request, switch):
    request.addfinalizer(lambda: set_determinism(None))  # the example sets it for the whole process
    write_phantoms(tmp_path, (3, 0, 0), (20, 20, 20), raters=1)
    for source, folder in (("image", "images"), ("rater0", "labels")):
        (tmp_path / folder).mkdir()
        for path in tmp_path.glob(f"training_*/{source}.nii.gz"):
            path.rename(tmp_path / folder / f"{path.parent.name}.nii.gz")
    assert example("train_3d.py", tmp_path, "--steps", 2, *switch).startswith("Dice 0.")
