"""Simulated bearing-time records, and the scale on which the tracker reads any record."""
