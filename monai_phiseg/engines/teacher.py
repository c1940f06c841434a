"""Early stopping for presence alone. It overfits long before the outlines stop improving."""

from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from monai_phiseg.engines.step import TrainStep

EVERY, DECAY = 10, 0.98  # an average over about 500 steps


class PresenceTeacher:
    """A running average of the network up to `last_step`. From then on, the network learns presence from that."""

    def __init__(self, step: TrainStep, last_step: int) -> None:
        self.step, self.last_step = step, last_step
        # In training mode it normalises by the batch, as no statistics were gathered for the averaged weights.
        self.average = AveragedModel(step.network, multi_avg_fn=get_ema_multi_avg_fn(DECAY))
        self.average.train().requires_grad_(False)

    def before_step(self, number: int) -> None:
        if number > self.last_step:
            self.step.learn_presence_from(self.average.module)
        elif (self.last_step - number) % EVERY == 0:
            self.average.update_parameters(self.step.network)
