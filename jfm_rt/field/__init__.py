"""Learned Jacobian fields: the model file, and prediction from it."""
