# One latent level, with as many latent values and parameters as the hierarchy has. Put it after paper.yaml.
network_def#_target_: monai_phiseg.networks.matched_one_level
network_def#patch_size: "@patch_size"
