"""`python -m bench.tracker`: the tracker's scores and speed, beside those of classical trackers."""
