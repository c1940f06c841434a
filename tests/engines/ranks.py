"""Run by test_distributed.py as two processes. It fails by raising."""

import contextlib
import copy

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from monai_phiseg import PHiSeg, PHiSegLoss, distributed
from monai_phiseg.engines import Objective
from monai_phiseg.metrics import GEDMetric, compute_ged


def train(network, options, route):
    """Three steps of two accumulated batches, under DDP with `options`, or with a manual all-reduce if None."""
    module = Objective(network, PHiSegLoss()) if route == "explicit" else network
    module = module if options is None else DistributedDataParallel(module, **options)
    optimizer = torch.optim.SGD(network.parameters(), 0.05)
    torch.manual_seed(10 + dist.get_rank())
    for _ in range(3):
        optimizer.zero_grad()
        for last in (False, True):
            image = torch.randn(2, 1, 16, 16)
            with module.no_sync() if options == {} and not last else contextlib.nullcontext():
                (module(image, image > 0) if route == "explicit" else PHiSegLoss()(module(image), image > 0)).backward()
        for parameter in network.parameters() if options is None else ():
            dist.all_reduce(parameter.grad.div_(2))
        optimizer.step()
    return list(network.parameters())


distributed.join()
torch.manual_seed(0)
start = PHiSeg(2, 1, 2, channels=(4, 8, 8), latent_levels=2)
expected = train(copy.deepcopy(start), None, "swap")
for route in ("swap", "explicit"):
    for options in ({}, {"static_graph": True}, {"find_unused_parameters": True}):
        torch.testing.assert_close(train(copy.deepcopy(start), options, route), expected, atol=1e-4, rtol=1e-4)

for cases in (5, 1):  # uneven shards, and a rank with none
    torch.manual_seed(0)
    samples, raters, metric = *torch.randint(2, (2, cases, 3, 6, 6)), GEDMetric()
    for index in distributed.shard(range(cases)):
        metric(samples[index, None], raters[index, None])
    torch.testing.assert_close(metric.aggregate(), compute_ged(samples, raters).mean())
distributed.say("agreed")
dist.destroy_process_group()
