"""Bearing-time records: simulating them, reading them, and finding their tracks."""
