"""Learns the mechanics of a calibrated finger."""
