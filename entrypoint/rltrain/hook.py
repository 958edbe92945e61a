"""In rlbake's images, a .pth file calls `intercept` as each Python process of a job starts. So it imports little."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

LAUNCHED = "RLBOOT_LAUNCHED"  # set for the launcher and all below it, which are not to be intercepted again
TRL_MODULES = ("trl.scripts.grpo", "rltrain.trl.grpo", "trl_launch.grpo")
_RUNTIME_ENV_HOOK = "rltrain.script.workers.runtime_env"
# Each is imported straight after the module whose registry it adds to.
_PLUG_INS = {"verl.trainer.ppo.v1": "rltrain.verl.notice.current", "transformers.trainer": "rltrain.trl.callbacks"}
_RAYS_WORKERS = ("/ray/_private/workers/setup_worker.py", "/ray/_private/workers/default_worker.py")
_DASHBOARD = "rltrain.script.dashboard://head"


def intercept() -> None:
    """Prepare this process's variables. If it is to be a trainer, `ray` or `pip`, become what stands in for that."""
    _keep_the_rehearsal()
    if "RLBOOT_SCRIPT_START" in os.environ:
        _install_rays_hooks()
    if "RLBOOT_CHECK" in os.environ:
        _name_the_supplier()
    elif "RLBOOT_EVENTS" in os.environ:
        sys.meta_path.insert(0, _PlugIns())
    words = sys.orig_argv[1:]
    own = len(words) - len(sys.argv) + 1  # the interpreter's options, and the module or file
    if own <= 0:
        return
    program = words[own - 1].removeprefix("-m")
    if command := _command(program, words[own:]):
        os.execv(sys.executable, [sys.executable, "-m", "rltrain.script", command, *words[own:]])
    if "RLBOOT_EVENTS" in os.environ and LAUNCHED not in os.environ and (trainer := _trainer(program)):
        launcher = [sys.executable, "-m", "rltrain.launcher", trainer, str(own), *words]
        os.execve(sys.executable, launcher, {**os.environ, LAUNCHED: "1"})
    if address := os.environ.get("RLBOOT_FORK_SOCKET"):
        _ask_for_a_fork(address, words[1:] if own > 1 and words[0] == "-u" else words)


def _ask_for_a_fork(address: str, words: list[str]) -> None:
    """Only for verl's own main and its workers. Other code may set variables before it imports, which a fork cannot."""
    is_the_driver = words[:2] == ["-m", "verl.trainer.main_ppo"] and LAUNCHED in os.environ
    if is_the_driver or words[0].endswith(_RAYS_WORKERS):
        from rltrain.forks import stub

        # Ray's first program has the worker's variables in an argument, and only sets them and starts the second.
        if is_the_driver or stub.FORKED_DRIVER in os.environ or any(stub.FORKED_DRIVER in word for word in words):
            stub.hand_over(address, words)


class _PlugIns:
    """verl's own way to load a plug-in would import its trainer into every process, the engine's too."""

    def find_spec(self, name: str, path: "Sequence[str] | None", _target: object = None) -> "ModuleSpec | None":
        if name not in _PLUG_INS:
            return None
        from importlib.machinery import PathFinder, SourceFileLoader

        class Loader(SourceFileLoader):
            def exec_module(self, module: "ModuleType") -> None:
                super().exec_module(module)
                try:
                    __import__(_PLUG_INS[name])
                except Exception as error:  # another version of that library
                    print(f"rlboot: warning: no metrics are kept, and no save at a stop: {error!r}", file=sys.stderr)

        if (spec := PathFinder.find_spec(name, path)) and type(spec.loader) is SourceFileLoader:
            spec.loader = Loader(name, spec.loader.path)
            return spec
        return None


def _keep_the_rehearsal() -> None:
    """Whatever the script has exported. Its own plug-ins are loaded after the rehearsal's."""
    for name, _, value in (word.partition("=") for word in os.environ.get("RLBOOT_REHEARSAL_ENV", "").split()):
        others = os.environ.get(name, "").split(",") if name.endswith("_MODULES") else []
        os.environ[name] = ",".join(dict.fromkeys(filter(None, [value, *others])))


def _install_rays_hooks() -> None:
    """Here and not in rlboot, because the script may have set the same variables since."""
    env = os.environ
    if (users := env.get("RAY_RUNTIME_ENV_HOOK", _RUNTIME_ENV_HOOK)) != _RUNTIME_ENV_HOOK:
        env["RLBOOT_USERS_RUNTIME_ENV_HOOK"] = users
    env["RAY_RUNTIME_ENV_HOOK"] = _RUNTIME_ENV_HOOK
    if (own := env.get("RLBOOT_RAY_ADDRESS")) and _correct("RAY_ADDRESS", own):
        _correct("RAY_API_SERVER_ADDRESS", _DASHBOARD)
    elif env.get("RAY_API_SERVER_ADDRESS") == _DASHBOARD:
        del env["RAY_API_SERVER_ADDRESS"]


def _correct(name: str, own: str) -> bool:
    """Returns False, and leaves the variable as it is, if it names another cluster."""
    if (given := os.environ.get(name, own)) != own:
        from rltrain.script.address import is_the_heads

        if not is_the_heads(given):
            return False
    os.environ[name] = own
    return True


def _name_the_supplier() -> None:
    """An earlier command of the script may have left word that it will bring packages in a real run."""
    word = f"{os.environ.get('RLBOOT_EVENTS', '').rpartition('/')[0]}/supplier"
    if os.access(word, os.R_OK):
        with open(word) as file:  # noqa: PTH123
            os.environ.setdefault("RLBOOT_CHECK_SUPPLIER", file.read())


def _command(program: str, arguments: list[str]) -> str | None:
    name, is_check = program.rpartition("/")[2], "RLBOOT_CHECK" in os.environ
    if name == "ray" or program == "ray.scripts.scripts":
        is_for_our_ray = os.environ.get("RAY_API_SERVER_ADDRESS") == _DASHBOARD
        return "ray" if is_check or is_for_our_ray else None
    is_an_install = name.rstrip("0123456789.") == "pip" and "install" in arguments and LAUNCHED not in os.environ
    return "pip" if is_an_install and (is_check or "RLBOOT_SCRIPT_START" in os.environ) else None


def _trainer(program: str) -> str | None:
    if program == "verl.trainer.main_ppo" or os.path.realpath(program).endswith("/verl/trainer/main_ppo.py"):
        return "verl"
    if program.rpartition("/")[2] not in ("torchrun", "torch.distributed.run"):
        return None
    if any(word == "verl.trainer.sft_trainer" or word.endswith("verl/trainer/sft_trainer.py") for word in sys.argv):
        return "verl-sft"
    return "trl" if "PET_NNODES" in os.environ and any(word in TRL_MODULES for word in sys.argv) else None
