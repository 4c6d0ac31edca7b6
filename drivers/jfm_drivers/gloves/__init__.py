"""Pose sensors that stream over serial ports."""
