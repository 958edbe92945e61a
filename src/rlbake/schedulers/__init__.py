"""Launch a job on a platform. Each one's module has a pure function that plans it, and another that launches that."""
