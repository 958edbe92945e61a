"""sizes.py [MODEL]: the answer has the GPUs' `memory`, and the `config` of a model in a folder or on the Hub."""

import json
import subprocess
import sys
from pathlib import Path

from rlboot.probes import answer
from rlboot.specs.gpus import PRINT_MEBIBYTES, largest_memory

if __name__ == "__main__":
    answer(found := {"memory": largest_memory(subprocess.getoutput(PRINT_MEBIBYTES))})
    for model in sys.argv[1:]:
        if not (file := Path(model, "config.json")).exists():
            from huggingface_hub import hf_hub_download

            file = Path(hf_hub_download(model, "config.json"))
        answer({**found, "config": json.loads(file.read_bytes())})
