"""Folders like those that runs leave."""

import json

from rlboot.specs.report import Alarm, AttemptRecord, Report
from rlboot.specs.verdict import Verdict

MARKUP = '</script><img src=x onerror="document.title=1"> <b>$x$</b> [bold]{{ 7 * 7 }}[/] &amp;'


def write(folder, report=None, steps=(), samples=()):
    """`steps` are pairs of a step and its data."""
    folder.mkdir(parents=True)
    if report:
        report.write(folder)
    for name, lines in (("metrics", [{"step": step, "data": data} for step, data in steps]), ("samples", samples)):
        if lines:
            (folder / f"{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return folder


def full(folder, text="42", **settings):
    """A run with something in every part of the report, and `text` wherever a user or a model can put some."""
    report = Report(
        Verdict("failed", 1, f"It failed: {text}", "Mend it.", "oom", f"OutOfMemoryError {text}"),
        nodes=2,
        phases={"gather": 10, "job": 90},
        attempts=(AttemptRecord(2, "lost", "node-lost", 1, 2, 40, 20), AttemptRecord(2, "failed", "oom", 3, 4, 100, 0)),
        command=("grpo.sh", text),
        settings={"data.seed": "1", "trainer.experiment_name": text, **settings},
        warnings=(Alarm("nan-gradients", f"The gradient is NaN. {text}"),),
    )
    steps = [
        (
            step,
            {
                "critic/score/mean": step / 10,
                f"val-core/{text}/acc/mean@1": step / 20,
                "actor/kl_loss": step / 10_000,
                "actor/entropy": 1 / step,
                "response_length/mean": 100 * step,
                "actor/grad_norm": None if step == 3 else 1,
                "timing_s/gen": 6,
                "timing_s/step": 8,
            },
        )
        for step in range(1, 5)
    ]
    return write(folder, report, steps, [{"step": 4, "prompt": f"Say {text}", "answer": text, "score": 0.5}])
