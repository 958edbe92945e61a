"""The host tool: renders, builds and runs images whose entrypoint is rlboot."""
