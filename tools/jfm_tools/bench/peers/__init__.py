"""The controllers that ours is held against. They share none of its code."""
