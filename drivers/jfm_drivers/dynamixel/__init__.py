"""Dynamixel X-series servos over Protocol 2.0."""

from jfm_drivers.dynamixel.bus import open_bus

__all__ = ["open_bus"]
