"""Recordings: the HDF5 format, and the journal that makes it survive a crash."""
