"""The default recipe: a Jacobian field with memory, and the response of the pose to goals."""
