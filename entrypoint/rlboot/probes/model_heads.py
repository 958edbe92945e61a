"""model_heads.py MODEL: the numbers of attention heads and of key-value heads, from a folder or the Hub."""

import json
import sys
from pathlib import Path

from rlboot.probes import answer

if __name__ == "__main__":
    if not (file := Path(sys.argv[1], "config.json")).exists():
        from huggingface_hub import hf_hub_download

        file = Path(hf_hub_download(sys.argv[1], "config.json"))
    sizes = json.loads(file.read_bytes())
    sizes = sizes.get("text_config") or sizes
    answer([heads := sizes["num_attention_heads"], sizes.get("num_key_value_heads") or heads])
