"""Delimited text. We find where the table is and how its numbers are written, and pandas parses it."""
