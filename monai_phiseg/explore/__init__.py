"""A local page, backed by the model, with a slider for each latent level's randomness."""

from monai_phiseg.explore.app import create_app
from monai_phiseg.explore.server import running, serve

__all__ = ["create_app", "running", "serve"]
