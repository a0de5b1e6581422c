"""`make gpu-report`: build, check and time the GPU back ends, offline, and keep a record."""
