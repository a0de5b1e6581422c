"""Folders of images and masks: reading, checking, splitting and serving them to a training loop."""
