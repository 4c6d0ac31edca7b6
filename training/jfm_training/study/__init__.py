"""The paper's experiments on any recordings."""
