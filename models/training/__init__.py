"""Recipes, the training loop and scores."""
