"""What a job's text shows before it runs. These are hints: a script can compute anything."""

import re
from collections.abc import Sequence

from rlboot.system.scripts import Call, calls_in, script_in, script_text
from rlboot.trainers import Trainer
from rlboot.trainers.base import text_of

_MAY_BE_A_MAIN = re.compile(r"\b(verl|hydra|actor_rollout_ref)\b")
_IS_A_MAIN = re.compile(r"\b(run_ppo|main_ppo|actor_rollout_ref)\b")
_ASSIGNMENT = re.compile(r"""(?:^|[\s;])(\w+)=["']?(?:\$\{\w+:?-["']?)?((?:\$\{\w+\}|[^\s;"'}])+)""")


def may_start_a_trainer(trainer: Trainer, job: Sequence[str]) -> bool:
    """If a script works out what it runs, only running it will tell."""
    for call in calls_in(job):
        named = script_in(call.words) or ""
        if "$" in f"{call.words[0]}{named}" or call.program == "eval" or "-m $" in " ".join(call.words[:4]):
            return True
        if (named.endswith(".sh") and not script_text(named)) or _MAY_BE_A_MAIN.search(python_of(call)):
            return True
    return trainer.is_started_by(job)


def trainer_lines(trainer: Trainer, job: Sequence[str]) -> int:
    """How many lines start a trainer themselves, and not by way of another shell script."""
    direct = (call for call in calls_in(job) if call.line and not _runs_a_shell_script(call))
    return len({call.line for call in direct if trainer.is_started_by(_without_messages(call)) or _starts_a_main(call)})


def has_a_loop(job: Sequence[str]) -> bool:
    return any(call.program == "for" for call in calls_in(job))


def assignments(job: Sequence[str]) -> dict[str, str]:
    """The script's variables, unexpanded. Of ${NAME:-value}, the value."""
    return dict(_ASSIGNMENT.findall(text_of(job)))


def python_of(call: Call) -> str:
    """A Python's command line, and the source of the user's file or module that it runs."""
    if not call.program.startswith(("python", "torchrun")):
        return ""
    files = [word if word.endswith(".py") else f"{word.replace('.', '/')}.py" for word in call.words[1:4]]
    return " ".join([*call.words, *map(script_text, files)])


def _runs_a_shell_script(call: Call) -> bool:
    return not python_of(call) and bool(script_text(script_in(call.words) or ""))


def _without_messages(call: Call) -> list[str]:
    """An error or a hint may quote a trainer's command."""
    return [call.words[0], *(word for word in call.words[1:] if " " not in word)]


def _starts_a_main(call: Call) -> bool:
    return bool(_IS_A_MAIN.search(python_of(call))) and not {"-c", "--cfg", "--help"} & {*call.words}
