"""Side-by-side measurements behind `jfm bench`."""
