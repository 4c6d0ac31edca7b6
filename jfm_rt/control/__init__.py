"""Controllers: from a pose target to servo goals."""
