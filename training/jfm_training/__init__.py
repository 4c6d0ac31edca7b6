"""Data sets, networks, losses, export, evaluation and studies."""
