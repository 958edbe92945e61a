"""The entrypoint of every node. It imports only the standard library, and runs on Python 3.10."""
