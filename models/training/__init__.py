"""Recipes, the training loop, checkpoints and metrics."""
