"""Check verl's settings, resume, and export its model. verl is not changed, and only `cpu` imports it or torch."""
