# Add the energy score to a recipe that lacks it, as the default recipe weighs it.
loss#per: foreground
loss#elbo_weight: 0.1
loss#energy_weight: 1.0
