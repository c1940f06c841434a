# A small network and a short run, for the phantoms.
network_def#channels: [16, 24, 32, 48, 64, 64]
batch_size: 8
steps_per_epoch: 50
epochs: 12
