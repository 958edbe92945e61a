"""Tiny models, and a task that they can learn on CPUs. This imports nothing else of rlbake's."""
