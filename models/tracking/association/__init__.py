"""From peaks to tracks: plain runs of peaks make pieces, and one assignment links the pieces."""
