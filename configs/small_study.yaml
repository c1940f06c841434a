# The study on the LIDC crops, scaled down evenly for a CPU.
network_def#width: 0.25
patch_size: [48, 48]
strides: [2, 2, 2, 2, 2, 2]
batch_size: 12
steps_per_epoch: 500
epochs: 2
val_interval: 2
val_samples: 2
validate#evaluator#interval_samples: 2
inferer#neighbours: []  # every system judges each slice alone
# In so few steps the paper's constant Adam is far from converged, so every system gets the default's optimiser.
optimizer: {_target_: monai_phiseg.engines.Muon, params: $@network.parameters(), lr: "@learning_rate", fused: true}
learning_rate: 0.008
train#engine#warmup: 0.03
train#engine#decay: true
