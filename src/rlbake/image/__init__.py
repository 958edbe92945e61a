"""From a target's data to a tagged image: lock, render, stage, build."""
