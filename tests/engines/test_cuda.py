import pytest
import torch
from common import rows, small

from monai_phiseg import Sampler, api

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.mark.parametrize(("dims", "compiled"), [(2, False), (3, False), (2, True)])
def test_a_replayed_graph_follows_its_inputs(dims, compiled):
    network = small(dims, presence=True).cuda()
    sampler = Sampler(network, torch.float32, compiled)
    for _ in range(5):
        image = torch.randn(2, 1, *[16] * dims, device="cuda")
        noise = network.draw_noise(image, 4)
        torch.testing.assert_close(
            sampler(image, noise=noise), network.sample(image, noise=noise), atol=0.02, rtol=0.02
        )
    assert sampler.graphed.graphs


@pytest.mark.parametrize("resident", [True, False])
def test_the_bundle_learns_on_cuda_and_scores_as_on_the_cpu(demo, tmp_path, monkeypatch, resident):
    if not resident:
        monkeypatch.setattr("monai_phiseg.data.CaseStore.move_if_room", lambda *_: None)
    model = api.train(demo / "phantoms", tmp_path / "model", ["demo"], device="cuda")
    ged = {
        each: api.evaluate(demo / "phantoms", model, tmp_path / each, device=each)["ged"] for each in ("cuda", "cpu")
    }
    assert ged["cuda"] == pytest.approx(ged["cpu"], abs=0.01) and ged["cuda"] < 0.15
    assert rows(api.predict(demo / "phantoms/test_000/image.nii.gz", model, tmp_path / "out"))[0]["status"] == "ok"
