"""ATC-FusionNet, its folder on disk, and inference."""
