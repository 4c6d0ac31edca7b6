"""Servos and gloves at the level of bytes, in front of the simulated finger.

They share no codec or table with the drivers, so that a mistake on either side shows.
"""
