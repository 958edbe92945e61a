"""ray_cli.py ARGUMENT...: the `ray` command, which need not be on PATH. It starts when a line comes on stdin."""

import sys

from ray.scripts.scripts import main

if __name__ == "__main__" and sys.stdin.readline():
    main()
