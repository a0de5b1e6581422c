"""Simulated bearing-time records and side-scan crops, with their labels."""
