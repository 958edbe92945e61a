"""look.py LABEL [CODE]: a Ray driver that saves what it and each node's worker see. LABEL picks its settings."""

import json
import os
import subprocess
import sys

import ray

LABEL = sys.argv[1]


def look():
    """With `leaks`: the command lines and logs of this node that hold the secret."""
    search = ["sh", "-c", 'echo "$JUDGE" | grep -rlasFf - /proc/[0-9]*/cmdline /tmp/ray/session_latest/logs/']
    leaks = subprocess.run(search, capture_output=True, text=True).stdout.split() if "JUDGE" in os.environ else None
    return {**os.environ, "cwd": os.getcwd(), "leaks": leaks, "path": sys.path}  # noqa: PTH109


def own_hook():
    os.environ["HOOK_SAW"] = os.environ["JUDGE"]


SETTINGS = {
    "exports": {"runtime_env": {"working_dir": None, "worker_process_setup_hook": own_hook}},
    "job-config": {"job_config": ray.job_config.JobConfig(runtime_env={"env_vars": {"OWN": "job config"}})},
    "submitted": {"runtime_env": {"env_vars": {"MKL_NUM_THREADS": "5"}}},
}

if LABEL == "exports":
    os.environ.update(EDITED="in Python", TORCH_CUDA_ARCH_LIST="as importing verl does")
driver = dict(os.environ)
ray.init(**SETTINGS.get(LABEL, {}))
task = ray.remote(num_cpus=0, runtime_env={"env_vars": {"TASKS": "the task's"}} if LABEL == "exports" else None)(look)
calls = [task.options(resources={f"node:{node['NodeManagerAddress']}": 0.01}).remote() for node in ray.nodes()]
seen = {"driver": driver, "workers": ray.get(calls), "runtime_env": dict(ray.get_runtime_context().runtime_env)}
with open(f"/tmp/{LABEL}.json", "w") as file:  # noqa: PTH123
    json.dump(seen, file)
sys.exit(int(sys.argv[2]) if sys.argv[2:] else 0)
