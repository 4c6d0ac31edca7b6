"""The paper's networks, losses and training schedule."""
