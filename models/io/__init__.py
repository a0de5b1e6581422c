"""Files in and out: rasters, masks, tables and records, and the one way in which a file is written."""
