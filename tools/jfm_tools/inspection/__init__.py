"""`jfm inspect`: what a recording holds, and how good it is."""
