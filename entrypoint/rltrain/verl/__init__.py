"""Check verl's settings, resume, and export its model. verl is not patched, and only `cpu` imports it or torch."""
