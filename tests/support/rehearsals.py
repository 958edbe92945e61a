"""Rehearse on two containers."""

import json
import os
from pathlib import Path
from statistics import fmean

from support.programs import ROOT, rlbake, run

INSIDE = ROOT / "tests/containers/inside"
TWO_NODES = ["--nodes=2", "--rehearse", "--offline"]
# The share of digits in what a model answers, which is the tiny task's reward.
SCORE = """
import sys, torch, transformers
for folder in sys.argv[1:]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    turn = [{"role": "user", "content": "8 digits for ticket 7"}]
    logits = model(**tokenizer.apply_chat_template(turn, add_generation_prompt=True, return_tensors="pt")).logits
    print(logits[0, -1].float().softmax(-1)[tokenizer.convert_tokens_to_ids(list("0123456789"))].sum().item())
"""


def rehearse(out, *arguments, image="cuda", code=0, **options):
    done = rlbake("run", image, *TWO_NODES, "--out", out, *arguments, timeout=3000, **options)
    assert done.returncode == code, done.stdout[-6000:] + done.stderr[-8000:]
    return json.loads((out / "report.json").read_text())


def heads_log(out):
    return (out / "logs/node-0.log").read_text()


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def gain(report):
    rewards = [step["reward"] for step in report["metrics"]]
    return fmean(rewards[-3:]) - fmean(rewards[:3])


def problems(folder):
    """A folder with train.jsonl and test.jsonl: real rows if RLBAKE_TEST_PROBLEMS names some, or else sums."""
    if real := os.environ.get("RLBAKE_TEST_PROBLEMS"):
        return Path(real)
    (folder := folder / "sums").mkdir()
    for split, numbers in (("train", range(1100)), ("test", range(1100, 1108))):
        sums = [{"question": f"What is {n} plus {n}?", "answer": f"#### {2 * n}"} for n in numbers]
        (folder / f"{split}.jsonl").write_text("\n".join(map(json.dumps, sums)))
    return folder


def pytest_as_the_job(out, name):
    """A file of inside/, on the head of a real cluster."""
    flags = ["-v", f"{INSIDE}:/tests:ro", "-e", "RLBOOT_SKIP=gpu-test,all-reduce"]
    rehearse(
        out, *flags, "--", "python", "-m", "pytest", "-v", "--tb=short", "-p", "no:cacheprovider", f"/tests/{name}"
    )


def chance_of_a_digit(image, model):
    """Of the initial model, and of this one, as any user loads it."""
    options = ["--rm", "--network=none", "--user=4242", "--env=USER=me", "--env=HOME=/tmp", "--entrypoint=python"]
    done = run(
        "docker",
        "run",
        *options,
        f"--volume={model}:/model:ro",
        image,
        "-c",
        SCORE,
        "/opt/rlbake/rehearsal/model",
        "/model",
    )
    assert done.returncode == 0, done.stderr
    return [float(line) for line in done.stdout.split()]
