"""Data sets: folders of images and masks, their classes and splits, and simulated records."""
