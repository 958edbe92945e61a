"""python -m rltrain.launcher TRAINER N WORD...: check a trainer's settings, run it, export its model, and tell rlboot.

The first N words start the trainer, and the rest are its arguments.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence

from rlboot.specs import check
from rlboot.specs.events import Checked, Exited, Listening, NotExported, Started, emit
from rlboot.specs.findings import PROBLEM, refusal
from rlboot.specs.verdict import Outcome
from rlboot.system import fork_server
from rlboot.system.processes import end_with_the_parent, shell_exit_code
from rlboot.util.console import say_now
from rlboot.util.redaction import redacted
from rltrain.forks.stub import PASSED_ON
from rltrain.plan import Plan, Planner
from rltrain.trl.planner import TrlPlanner
from rltrain.verl.planner import VerlPlanner
from rltrain.verl.sft.planner import SftPlanner

PLANNERS: dict[str, Planner] = {"verl": VerlPlanner(), "verl-sft": SftPlanner(), "trl": TrlPlanner()}


def main(planner: Planner, program: list[str], arguments: list[str]) -> int:
    if planner.only_prints(arguments):
        return 0 if "RLBOOT_CHECK" in os.environ else _train([*program, *arguments], os.environ)
    emit(Started(os.getpid()))
    env = dict(os.environ)  # before Ray, which a planner may connect to, adds its own
    if any(word.partition("=")[2].startswith(("/dev/fd/", "/proc/self/")) for word in arguments):
        env.pop(fork_server.VARIABLE, None)  # a fork has only the three standard streams
    plan = prepare(planner, program[-1], arguments)
    if (exit_code := announce(plan)) is None:
        if plan.watch:
            threading.Thread(target=plan.watch, daemon=True).start()
        exit_code = _train([*program, *plan.arguments], env) or export(plan)
    emit(Exited(os.getpid(), exit_code, time.time()))
    return exit_code


def prepare(planner: Planner, program: str, arguments: Sequence[str]) -> Plan:
    try:
        return planner.plan(program, arguments)
    except Exception as error:
        return planner.as_written(arguments, f"{type(error).__name__}: {redacted(str(error)).strip()[-300:]}")


def announce(plan: Plan) -> int | None:
    """Tell rlboot and the user. Returns the exit code of a trainer that is not to start."""
    emit(Checked(plan.findings, plan.is_checked, plan.reports_saves, plan.settings))
    refused = refusal(plan.findings)
    if "RLBOOT_CHECK" in os.environ:
        if refused or check.SANDBOX not in os.environ:
            signal.pause()  # `check` kills the script here, so that nothing after the trainer runs
        return 0
    for finding in (finding for finding in plan.findings if finding.kind != PROBLEM):
        say_now(str(finding))
    if refused:
        say_now(f"the trainer was not started. {refused.message}")
    return refused.exit_code if refused else None


def _train(words: list[str], env: Mapping[str, str]) -> int:
    trainer = subprocess.Popen([sys.executable, *words], env=env, close_fds=False, preexec_fn=_follow_the_launcher)
    heeded = [number for number in PASSED_ON if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, lambda number, _frame: trainer.send_signal(number)) for number in heeded}
    code = trainer.wait()
    for number, handler in before.items():
        signal.signal(number, handler or signal.SIG_DFL)
    return shell_exit_code(code)


def _follow_the_launcher() -> None:
    """A signal to the script's process group reaches the trainer once, by way of the launcher. So does SIGKILL."""
    os.setpgid(0, 0)
    end_with_the_parent()


def export(plan: Plan) -> int:
    emit(Listening(is_on=False))
    if not plan.export:
        return 0
    result = plan.export if isinstance(plan.export, NotExported) else plan.export.run()
    emit(result)
    if isinstance(result, NotExported) and result.was_due:
        say_now(f"no model was exported: {result.reason}. {result.fix}")
        return Outcome.NOT_EXPORTED.exit_code
    return 0


if __name__ == "__main__":
    own, words = int(sys.argv[2]), sys.argv[3:]
    sys.exit(main(PLANNERS[sys.argv[1]], words[:own], words[own:]))
