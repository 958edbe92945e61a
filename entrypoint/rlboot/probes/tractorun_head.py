"""tractorun_head.py: join tractorun's own gathering, which waits for every node, and give the head's endpoint."""

import os

from tractorun.backend.generic import GenericBackend
from tractorun.run import prepare_and_get_toolbox

from rlboot.probes import answer

if __name__ == "__main__":
    prepare_and_get_toolbox(backend=GenericBackend())
    answer(f"{os.environ['MASTER_ADDR']} {os.environ.get('MASTER_PORT', '')}")
