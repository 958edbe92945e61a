from hypothesis import strategies as st

from rlbake.schedulers.image import Launchable
from rlbake.schedulers.job import JobSpec

IMAGE = f"123456789012.dkr.ecr.us-west-2.amazonaws.com/team/grpo@sha256:{'a' * 64}"
_PIECES = [" ", "'", '"', "\\", "$(id)", "$(HOME)", "$$", "${x}", "`id`", "%", "%j", "\n", "\r\n", "\t", "#SBATCH -N9"]
_PIECES += [
    "a=[1,'b c']",
    "é",
    "🙂",
    "\u2028",
    "\x85",
    "\x7f",
    "“",
    ":",
    ",",
    "--",
    "-x",
    "y",
    "1e3",
    "~",
    "!",
    "*",
    "x" * 250,
]
words = st.lists(st.sampled_from(_PIECES), max_size=4).map("".join)
commands = st.lists(words, max_size=6).map(lambda arguments: ["job", *arguments])


def job(command=("grpo.sh",), **changes):
    return JobSpec(
        **{"name": "my-job", "image": Launchable(IMAGE), "command": command, "nodes": 3, "gpus": 8, **changes}
    )
