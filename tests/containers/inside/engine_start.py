"""engine_start.py: start the real vLLM, with dummy weights, once for each line of JSON arguments on stdin.

Each answer is a line of JSON. It has the bytes that vLLM left for its cache, and the end of the log if it failed.
"""

import json
import os
import re
import subprocess
import sys

START = """
import json, sys, vllm
engine = vllm.LLM(**json.loads(sys.argv[1]), load_format="dummy", skip_tokenizer_init=True)
print("STARTED", flush=True)
engine.llm_engine.engine_core.shutdown()
"""
QUICKLY = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "TORCH_COMPILE_DISABLE": "1"}
QUICKLY["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn"

for line in sys.stdin.readlines():
    done = subprocess.run([sys.executable, "-c", START, line], env=os.environ | QUICKLY, capture_output=True, text=True)
    caches = [float(size) * 2**30 for size in re.findall(r"Available KV cache memory: (\S+) GiB", done.stdout)]
    error = None if "STARTED" in done.stdout else done.stdout[-3000:] + done.stderr[-3000:]
    print(json.dumps({"cache": min(caches, default=None), "error": error}), flush=True)
