"""Tracks as tables of points, whether a tracker found them or they are the truth."""
