"""ATC-FusionNet, its folder on disk, and the verdicts that its logits give."""
