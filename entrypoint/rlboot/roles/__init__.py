"""A node's life, as the head or as a worker: one straight line of steps, and then the conclusion."""
