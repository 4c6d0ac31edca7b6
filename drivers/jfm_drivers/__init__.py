"""Servo and glove drivers, their wire-level emulators, and the simulated finger."""
