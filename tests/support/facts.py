from dataclasses import replace

from rlboot.specs.facts import Facts
from rlboot.specs.gpus import Gpus

_PLAIN = Facts(0, "host", "abc123", {"python": "3.11.9", "ray": "2.61.0"}, False, Gpus(), 8 * 1024**3, "192.0.2.1")


def facts(rank=0, **changes):
    return replace(_PLAIN, **{"rank": rank, "name": f"host-{rank}", **changes})
