"""python -m rltrain.verl N WORD...: the first N words start the trainer, and the rest are its arguments."""

import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from rlboot.specs import launch
from rlboot.specs.findings import NOT_CHECKED, WARNING, Finding
from rlboot.specs.launch import Launch
from rlboot.specs.settings import Settings
from rlboot.system.processes import as_a_shell_has_it
from rltrain.verl import plan
from rltrain.verl.checkpoints import export
from rltrain.verl.nodes import Nodes
from rltrain.verl.place import Place
from rltrain.verl.source import Verl

_PASSED_ON = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)


def main(program: list[str], arguments: list[str]) -> int:
    record = Path(os.environ.pop(launch.VARIABLE))
    env, settings = dict(os.environ), Settings.read(os.environ)
    is_only_a_check = "RLBOOT_CHECK" in env
    if plan.only_prints(arguments):
        return 0 if is_only_a_check else _train([sys.executable, *program, *arguments], env)
    planned = _plan(program, arguments, settings, record, is_only_a_check=is_only_a_check)
    # What an earlier launch of the same job exported, or failed to, still stands.
    result = replace(Launch.read(record) or Launch(), findings=planned.findings, is_checked=planned.is_checked)
    if refusal := result.announce(record):
        return refusal.exit_code

    code = _train([sys.executable, *program, *planned.arguments], env)
    result = replace(result, exit_code=code)
    if code == 0 and planned.export:
        result = export.into(result, planned.export)
        code = result.export_failure.exit_code if result.export_failure else 0
    result.write(record)
    return code


def _plan(
    program: list[str], arguments: list[str], settings: Settings, record: Path, *, is_only_a_check: bool
) -> plan.Plan:
    """Whatever goes wrong here, the job is left to run as it was written."""
    try:
        verl = Verl.behind(program[-1])
        if is_only_a_check:
            return plan.make(arguments, verl, Place.imagined(os.environ, settings, record))
        with Nodes.connected() as nodes:
            return plan.make(arguments, verl, Place.real(nodes, os.environ, settings, record))
    except Exception as error:
        reason = f"{type(error).__name__}: {str(error).strip()[-300:]}"
        fix = "The trainer runs as it was written, and no model is exported."
        finding = Finding(NOT_CHECKED if is_only_a_check else WARNING, f"Could not prepare the launch. {reason}", fix)
        return plan.Plan(arguments, (finding,), is_checked=False)


def _train(command: list[str], env: dict[str, str]) -> int:
    trainer = subprocess.Popen(command, env=env, close_fds=False)
    heeded = [number for number in _PASSED_ON if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, lambda number, _frame: trainer.send_signal(number)) for number in heeded}
    code = trainer.wait()
    for number, handler in before.items():
        signal.signal(number, handler or signal.SIG_DFL)
    return as_a_shell_has_it(code)


if __name__ == "__main__":
    own, words = int(sys.argv[1]), sys.argv[2:]
    sys.exit(main(words[:own], words[own:]))
