"""Launch a job on a platform. Each module has a pure function that builds the request, and one that sends it."""
