"""Bearing-time records with their axes, from the files that people save them in."""
