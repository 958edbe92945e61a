"""tractorun_head.py: join tractorun's own gathering, which waits for every node, and give the head's address."""

import json
import os

from tractorun.backend.generic import GenericBackend
from tractorun.run import prepare_and_get_toolbox

if __name__ == "__main__":
    prepare_and_get_toolbox(backend=GenericBackend())
    print("ANSWER", json.dumps(os.environ["MASTER_ADDR"]))
