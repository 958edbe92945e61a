"""The `rlboot` command: a job, a bare shell, or one of a few subcommands."""

import argparse
import json
import os
import shutil
import signal
import socket
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

from rlboot import __version__, check, smoke
from rlboot.agent.boot import boot, require_a_temporary_folder
from rlboot.explain.logfile import describe, explain_file
from rlboot.platforms import Surroundings, discover
from rlboot.specs import check as specs_check
from rlboot.specs import folders
from rlboot.specs.facts import MIB
from rlboot.specs.image import Image
from rlboot.specs.verdict import UsageError
from rlboot.state import verdict_of
from rlboot.system.procfs import SHELLS
from rlboot.system.signals import STOPS
from rlboot.util import console

_DESCRIPTION = """\
Find this node's peers, form a Ray cluster, and run COMMAND once, on the head.
Every node exits with the job's code. With no COMMAND, or with `train`, the job is $TRAIN_SCRIPT.

example, on first-host and on one more:
  RLBOOT_NODES=2 RLBOOT_RANK=0 RLBOOT_HEAD=first-host rlboot grpo.sh trainer.total_epochs=1
  RLBOOT_NODES=2 RLBOOT_RANK=1 RLBOOT_HEAD=first-host rlboot grpo.sh trainer.total_epochs=1
"""
# How long rlboot waits, at its end, for a reader that takes none of its output.
_SECONDS_FOR_A_STUCK_READER = 120


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[:1].upper()}{message[1:]}.", f"See `{self.prog} --help`.")


def main() -> NoReturn:
    arguments = sys.argv[1:]
    if arguments and Path(arguments[0]).name == "rlboot":  # as in `docker run IMAGE rlboot info`
        del arguments[0]
    if arguments[:1] == ["--traceback"]:
        del arguments[0]
        os.environ["RLBOOT_TRACEBACK"] = "1"
    try:
        exit_code = _run(arguments)
    except Exception as error:
        verdict = verdict_of(error, socket.gethostname())
        console.say(f"{verdict.evidence}\n{verdict.sentence}".strip())
        exit_code = verdict.exit_code
    console.flush(_SECONDS_FOR_A_STUCK_READER)
    sys.exit(exit_code)


def _run(arguments: list[str]) -> int:
    first = arguments[0] if arguments else ""
    if first == "--":
        return boot(arguments[1:])
    if len(arguments) == 1 and Path(first).name in SHELLS and os.isatty(0):
        _accept_stops()
        _become_shell(first)
    if arguments[1:] in (["-h"], ["--help"]) and Path(found := shutil.which(first) or "").parent == folders.RECIPES:
        _accept_stops()
        os.execv(found, arguments)  # a recipe's help needs no cluster
    if first in _SUBCOMMANDS or first.startswith("-"):
        _accept_stops()
        end = arguments.index("--") if first == "check" and "--" in arguments else len(arguments)
        options = _parser().parse_args(arguments[:end], argparse.Namespace(job=arguments[end + 1 :]))
        return _SUBCOMMANDS[options.subcommand][0](options)
    return boot(arguments)


def _accept_stops() -> None:
    """Where there is no job to stop, a signal just ends rlboot. As PID 1 it needs a handler for that."""
    for number in (number for number in STOPS if signal.getsignal(number) != signal.SIG_IGN):
        signal.signal(number, lambda number, _frame: sys.exit(128 + number))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOPS)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="rlboot",
        usage="rlboot [--] COMMAND...\n       rlboot SUBCOMMAND [--json] ...",
        description=_DESCRIPTION,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"rlboot {__version__}")
    parser.add_argument("--traceback", action="store_true", help="as the first word: show where an error was raised")
    subcommands = parser.add_subparsers(prog="rlboot", title="subcommands", dest="subcommand", required=True)
    made = {}
    for name, (function, example) in _SUBCOMMANDS.items():
        made[name] = subcommands.add_parser(
            name,
            help=function.__doc__,
            description=function.__doc__,
            epilog=f"example:\n  rlboot {name} {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        made[name].add_argument("--json", action="store_true", help="print one JSON object")
    made["check"].add_argument("--nodes", type=int, default=1, metavar="N", help="how many nodes [1]")
    made["check"].add_argument("--gpus", type=int, required=True, metavar="G", help="on each node")
    made["check"].add_argument("--gpu-memory", type=int, default=0, metavar="MIB", help="of each GPU")
    made["check"].add_argument("--strict", action="store_true", help="also exit 65 if the job was not checked")
    made["check"].add_argument("--only-trainers", action="store_true", help="run no command that may be anything else")
    made["discover"].add_argument("--root", type=Path, default="/", metavar="DIR", help="read platform files under DIR")
    made["discover"].add_argument("--hostname", metavar="NAME", help="act as the host with this name")
    made["explain"].add_argument("log", metavar="LOG", help="a file or an archive, or - for standard input")
    made["smoke"].add_argument("--tier", type=str.lower, choices=smoke.TIERS, default="static", help="[static]")
    return parser


def _check(options: argparse.Namespace) -> int:
    """Say whether the job after `--` could work on a cluster of that size. It runs as far as its trainer."""
    if min(options.nodes, options.gpus) < 1:
        raise UsageError("--nodes and --gpus count from 1.", "Give the size of the real cluster.")
    require_a_temporary_folder()
    memory = options.gpu_memory * MIB
    result = check.run(options.job, options.nodes, options.gpus, memory, only_trainers=options.only_trainers)
    _show(specs_check.describe(result, as_json=options.json, is_strict=options.strict))
    return specs_check.exit_code(result, is_strict=options.strict)


def _discover(options: argparse.Namespace) -> int:
    """Show the cluster that this node would join, using no network."""
    cluster = discover(Surroundings(os.environ, options.root, options.hostname or socket.gethostname()))
    found = {"platform": cluster.platform, "nodes": cluster.nodes, "rank": cluster.rank, "head": cluster.head}
    return _show(json.dumps(found) if options.json else _table(found))


def _explain(options: argparse.Namespace) -> int:
    """Name the root cause of the failure in a log."""
    return _show(describe(explain_file(options.log), as_json=options.json))


def _info(options: argparse.Namespace) -> int:
    """Show what the image holds."""
    image = Image.load()
    about = {
        "rlbake": __version__,
        "target": image.target,
        "inputs": image.inputs,
        "trainer": image.trainer,
        "engine": image.engine,
    }
    versions = image.versions()
    return _show(json.dumps({**about, "versions": versions}) if options.json else _table(about | versions))


def _smoke(options: argparse.Namespace) -> int:
    """Prove the image. For the cpu and gpu tiers, start it on every node, as you would a job."""
    tier, image, is_inside_a_job = options.tier, Image.load(), "RLBOOT_GPU_NODES" in os.environ
    if tier == "static" or is_inside_a_job:
        results = smoke.run(tier, smoke.TIERS[tier](image))
    elif failure := smoke.prepare(tier, image):
        results = failure
    else:
        return boot([sys.executable, "-I", "-m", "rlboot", "smoke", f"--tier={tier}", *["--json"] * options.json])
    _show(results.as_json() if options.json else results.as_text())
    return int(not results.passed)


# Each with the arguments of its example.
_SUBCOMMANDS = {
    "check": (_check, "--nodes 4 --gpus 8 -- grpo.sh"),
    "discover": (_discover, "--json"),
    "explain": (_explain, "runs/demo/logs/node-0.log"),
    "info": (_info, "--json"),
    "smoke": (_smoke, "--tier gpu"),
}


def _show(text: str) -> int:
    console.stdout().write(f"{text}\n".encode(errors="replace"))
    return 0


def _table(rows: Mapping[str, object]) -> str:
    return "\n".join(f"{key:<14}{value}" for key, value in rows.items() if value is not None)


def _become_shell(shell: str) -> NoReturn:
    try:
        os.execvp(shell, [shell])
    except OSError as error:
        raise UsageError(f"Could not start {shell}: {error.strerror}.", "Try bash.") from error
