"""From a track's rough columns to sub-pixel ones."""
