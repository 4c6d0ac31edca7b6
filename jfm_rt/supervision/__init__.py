"""Runs the loop in a process of its own, and makes either process release the servos if the other fails."""
