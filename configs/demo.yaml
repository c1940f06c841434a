# A small network and a short run, for the phantoms.
network_def#channels: [8, 16, 24, 32, 32, 32]
batch_size: 8
steps_per_epoch: 50
epochs: 12
loss#elbo_weight: 0.3  # in so few steps, the usual 0.1 leaves specks in more samples
