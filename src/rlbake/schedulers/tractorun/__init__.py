"""tractorun, on YTsaurus: the command line for its own client, and following the operation."""
