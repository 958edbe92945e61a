"""A node's life, from discovery to the verdict."""
