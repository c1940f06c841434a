# No hierarchy: only the coarsest level has a latent.
network_def#latent_levels: 1
