"""How long the report of a long run takes to write, and to open in Chromium."""

import json
import math
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import programs
from benchmarks.table import Row, Target
from rlbake.process import require

_STEPS, _KEYS = 10_000, 94
# With these, it can reach no host, and does not try to.
OFFLINE = (
    *("--headless", "--no-sandbox", "--disable-gpu", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"),
)


def write_run(folder: Path, steps: int = _STEPS) -> None:
    """A metrics.jsonl like verl's."""
    noise = random.Random(0)
    with (folder / "metrics.jsonl").open("w") as file:
        for step in range(1, steps + 1):
            learnt = 1 - math.exp(-3 * step / steps)
            data = {
                "critic/score/mean": 0.8 * learnt + noise.gauss(0.1, 0.03),
                "val-core/gsm8k/acc/mean@1": 0.7 * learnt + noise.gauss(0.1, 0.01),
                "actor/kl_loss": 0.004 * learnt * noise.uniform(0.8, 1.2),
                "actor/entropy": 1.2 - learnt + noise.gauss(0, 0.03),
                "response_length/mean": 200 + 300 * learnt + noise.gauss(0, 20),
                "actor/grad_norm": noise.lognormvariate(0, 0.3),
                "timing_s/gen": noise.uniform(20, 22),
                "timing_s/update_actor": noise.uniform(9, 10),
                "timing_s/step": noise.uniform(32, 34),
            }
            data |= {f"other/metric_{index}": noise.random() for index in range(_KEYS - len(data))}
            print(json.dumps({"step": step, "data": data}), file=file)


def measure(runs: int) -> Iterator[Row]:
    chromium = require("chromium", "Install it. On Debian: apt-get install chromium")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_run(folder)
        page, empty = folder / "report.html", folder / "empty.html"
        empty.touch()
        written = [programs.seconds(*programs.RLBAKE, "report", folder, "--html", page) for _ in range(runs)]
        yield Row(f"Writing the report of {_STEPS:,} steps, with {_KEYS} metrics each", "s", written)

        picture = [f"--user-data-dir={folder}/profile", f"--screenshot={folder}/page.png", "--window-size=1280,1000"]
        pairs = [
            [programs.seconds(chromium, *OFFLINE, *picture, file.as_uri()) for file in (page, empty)]
            for _ in range(runs)
        ]
        opened, baseline = zip(*pairs, strict=True)
        yield Row("From Chromium's start to a picture of that page", "s", opened, "an empty page", baseline, Target(3))
