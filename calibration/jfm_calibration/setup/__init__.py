"""From unboxed devices to a rig file."""
