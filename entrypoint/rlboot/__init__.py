"""The entrypoint of every node. It imports only the standard library, and runs on Python 3.10."""

__version__ = "0.1.0"  # of rlbake too, which builds it into every image
