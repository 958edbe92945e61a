"""Ranks under torchrun on some GPUs, and a vLLM server on others."""
