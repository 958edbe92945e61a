"""Why a script never reached its trainer, and whether the real job would fail in the same way."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rlboot.check import suppliers
from rlboot.check.trial import Trial
from rlboot.specs import folders
from rlboot.specs.check import COMMAND
from rlboot.specs.findings import NOT_CHECKED, Finding, problem, warning
from rlboot.specs.verdict import Outcome
from rlboot.system.scripts import calls_in

_SHELL = r"^\S+?(?:: (?:line )?\d+)?: "
_NO_COMMAND = _SHELL + r"(?:exec: )?(?P<name>[^\s:/]+): (?:command )?not found"
_BY_THE_SHELL = re.compile(r"\S+: (line )?\d+:")
_NOT_FOUND = 127
_EXCEPTION = r"^[\w.]+(?:Error|Exception)\b(?::.*)?$"
# These only report that a child has failed.
_WRAPPER = re.compile(r"ChildFailedError|CalledProcessError")
_HYDRAS_LAST_LINE = "Set the environment variable HYDRA_FULL_ERROR=1"
_LINES_AFTER_A_FATAL_ERROR = 3  # such as warnings, as Python exits

_FROM_THE_GPUS_RUNTIME = re.compile(r"(nvidia|rocm|amd)-|rocminfo|libcuda|libnvidia|libamdhip|libhsa")
_SLURM = re.compile(r"srun|sbatch|scontrol|salloc|squeue|sinfo")
_CONDA = re.compile(r"conda|(micro)?mamba|activate|module")
_BAKE = "Correct the name, or bake it in with `rlbake build --src`."
_ABOUT_VERL = re.compile(r": No module named verl\.|^Could not (override|append)|^Primary config|^Cannot find primary")


def _fix_for_a_command(name: str) -> str:
    if _SLURM.fullmatch(name):
        return "Take out the lines with srun, sbatch and scontrol, and start the trainer directly: rlboot starts Ray."
    if _CONDA.fullmatch(name):
        return f"Take out the `{name}` lines: the image's Python has the packages, and `rlbake build --pip` adds more."
    return "Correct the name, or add the program to the image."


def _fix_for_a_module(name: str) -> str:
    if name.partition(".")[0] == "verl":
        return "The verl that this job uses has no such module. `rlbake build --verl` bakes in another."
    return "Correct the name, or add it with `rlbake build --pip` or `--src`."


@dataclass(frozen=True)
class _Error:
    """One that the real job meets too. A `name` in its pattern is what was missing."""

    pattern: str
    fix: str | Callable[[str], str]
    can_be_supplied: bool = True


_ERRORS = (
    _Error(_NO_COMMAND, _fix_for_a_command),
    _Error(_SHELL + r"(?:cd: |source: |\.: )?(?P<name>[^\s:]+): No such file or directory", _BAKE),
    _Error(r"^\S+: can't open file '(?P<name>[^']+)'.*", _BAKE),
    _Error(r"^(?:\S+: |.*\(ModuleNotFoundError: )No module named '?(?P<name>[\w.]+).*", _fix_for_a_module),
    _Error(r"^ImportError: cannot import name .*", "The code is written for another version of that package."),
    _Error(r"^(?:Syntax|Indentation|Tab)Error: .*", "Correct that file.", can_be_supplied=False),
    _Error(_SHELL + r"(?:[Ss]yntax error|unexpected EOF).*", "Correct that line.", can_be_supplied=False),
    _Error(r"^Could not (?:override|append to config).*", "Remove or rename that key.", can_be_supplied=False),
    _Error(r"^.*(?:Error parsing override|LexerNoViableAlt|(?:mismatched|extraneous) input).*", "Write KEY=VALUE."),
    _Error(r"^Primary config directory not found.\nCheck that the config directory '(?P<name>[^']+)'.*", _BAKE),
    _Error(r"^(?:Cannot find primary config|Primary config module|In '.+': Could not (?:load|find)).*", _BAKE),
)


def of(trial: Trial) -> Finding:
    last_line = trial.quote(trial.output.rpartition("\n")[2])
    recipes = {path.name for path in folders.RECIPES.glob("*.sh")}
    if trial.exit_code == Outcome.BAD_USAGE.exit_code and last_line.partition(": ")[0] in recipes:
        return problem(last_line, "Pass the job's variables with -e.")
    fix = "Give it the variables (-e) and files (-v) that it needs. It has no network here."
    error, found = _last_error(trial.output)
    if found and error and _is_fatal(found, trial):
        name = found.groupdict().get("name", "")
        fix = error.fix if isinstance(error.fix, str) else error.fix(name)
        if not (supplier := error.can_be_supplied and _supplier(name, found, trial)):
            where = _line_of(name, trial.job) if not _BY_THE_SHELL.match(found[0]) else ""
            return replace(problem(f"The script fails{where}: {trial.quote(found[0])}", fix), check=COMMAND)
        fix = f"In the real job, {supplier} may supply that. If not: {fix}"
    said = f" Its error was: {trial.quote(found[0])}" if found else f" Its last line was: {last_line}" * bool(last_line)
    return Finding(NOT_CHECKED, f"The command never reached the trainer: it {trial.ending}.{said}", fix)


def last_error(trial: Trial) -> str:
    found = _last_error(trial.output)[1]
    return trial.quote(found[0]) if found else ""


def missing_commands(trial: Trial) -> list[Finding]:
    """Those that the script went on without."""
    found = {match["name"]: match[0] for match in re.finditer(_NO_COMMAND, trial.output, re.MULTILINE)}
    absent = (name for name in found if not _FROM_THE_GPUS_RUNTIME.match(name))
    return [warning(trial.quote(found[name]), _fix_for_a_command(name)) for name in absent]


def _last_error(output: str) -> "tuple[_Error | None, re.Match[str] | None]":
    """Where a known error and any exception are on one line, the known one."""
    patterns = [*((error, error.pattern) for error in _ERRORS), (None, _EXCEPTION)]
    found = [(error, match) for error, pattern in patterns for match in re.finditer(pattern, output, re.MULTILINE)]
    real = [pair for pair in found if not _WRAPPER.search(pair[1][0])]
    return max(real, key=lambda pair: pair[1].start(), default=(None, None))


def _is_fatal(error: "re.Match[str]", trial: Trial) -> bool:
    """Whether it is why no trainer started."""
    if _FROM_THE_GPUS_RUNTIME.search(error[0]) or trial.exit_code is None:
        return False
    after = trial.output[error.end() :]
    if not trial.exit_code:
        is_hidden = any(call.program in ("tee", "wait") for call in calls_in(trial.job))
        is_last = not after.strip() or after.endswith("for a complete stack trace.")
        return (is_hidden and is_last) or _is_about_the_trainer(error, trial.job)
    if _BY_THE_SHELL.match(error[0]) and error.groupdict().get("name"):  # without `set -e`, a shell goes on
        return not after.strip() and (trial.exit_code == _NOT_FOUND or not re.match(_NO_COMMAND, error[0]))
    is_passed_on = bool(_WRAPPER.search(after)) or _HYDRAS_LAST_LINE in after
    return "\n\n" not in after and (is_passed_on or after.count("\n") <= _LINES_AFTER_A_FATAL_ERROR)


def _is_about_the_trainer(error: "re.Match[str]", job: Sequence[str]) -> bool:
    started = (call.words[1:] for call in calls_in(job) if call.program == error.groupdict().get("name"))
    return bool(_ABOUT_VERL.search(error[0])) or any(re.search(r"python|torchrun|\.sh\b", " ".join(w)) for w in started)


def _supplier(name: str, error: "re.Match[str]", trial: Trial) -> str | None:
    path = Path(name)
    if path.is_absolute() and not (path.is_relative_to(Path.cwd()) or "-packages/" in name):
        return "a mount"
    is_a_system_tool = bool(_SLURM.fullmatch(name) or _CONDA.fullmatch(name))
    named = suppliers.in_the_job(trial.job, trial.env, of_a_system_tool=is_a_system_tool)
    return named or suppliers.in_the_output(trial.output[: error.start()])


def _line_of(name: str, job: Sequence[str]) -> str:
    """That of the call that names it, or else of the script's only Python."""
    calls = [call for call in calls_in(job) if call.line]
    pythons = [call for call in calls if re.fullmatch(r"python[\d.]*|torchrun", call.program)]
    naming = [call for call in calls if name and any(Path(name).name in word for word in call.words[:4])]
    return f" at {naming[0].line}" if naming else f" at {pythons[0].line}" if len(pythons) == 1 else ""
