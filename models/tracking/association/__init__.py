"""From peaks to tracks: linking by course, untangling crossings, and dropping what is noise."""
