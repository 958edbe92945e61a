"""Kubernetes: the manifests, whether a cluster would admit them, and following the Job."""
