# The true evidence bound: every level weighs 1, and only the final logits are scored.
loss#level_weights: exact
loss#deep_supervision: false
