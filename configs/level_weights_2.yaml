# The level weights that the paper states, 1, 2, 4, ..., in place of those in its code.
loss#level_weights: paper
