# The study on the LIDC crops, scaled down evenly for a CPU.
network_def#width: 0.25
patch_size: [48, 48]
strides: [2, 2, 2, 2, 2, 2]
batch_size: 12
steps_per_epoch: 500
epochs: 4
val_interval: 4
val_samples: 2
validate#evaluator#interval_samples: 2
