"""RLBOOT_SETUP: a command that each node runs once, before its runtime starts."""

from rlboot.agent.shell import ShellCommand
from rlboot.specs.verdict import Outcome, VerdictError
from rlboot.state import Attempt
from rlboot.system.processes import describe_exit
from rlboot.util.console import say


async def run(attempt: Attempt) -> None:
    node = attempt.node
    if not node.settings.setup or node.has_run_setup:
        return
    say("running RLBOOT_SETUP")
    setup = ShellCommand(attempt, "setup")
    with attempt.reminding(lambda: "still running RLBOOT_SETUP"):
        exit_code = await setup.process.exit_code()
    if exit_code:
        evidence = await setup.last_lines()
        message = f"RLBOOT_SETUP {describe_exit(exit_code)} on {node.facts.label}."
        fix = "Correct that command. Its whole output is in that node's log."
        raise VerdictError(Outcome.REFUSED.because(message, fix, cause="setup-failed", evidence=evidence))
    node.processes.claim_orphans()  # a daemon that it started is not the job's work
    node.has_run_setup = True
