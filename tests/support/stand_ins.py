"""Build stand-ins for images that would have to come from a registry."""

import shutil
import tempfile
from pathlib import Path
from string import Template

from rlbake import daemon
from rlbake.image import base, build, conda, context, locks, targets
from rlbake.image.extras import Extras
from rlbake.image.network import HostNetwork
from support.programs import ROOT

_FILES = ROOT / "tests/containers/stand_in"
_SECRETS = "--mount=type=secret,id=network --mount=type=secret,id=ca-bundle --mount=type=secret,id=netrc"
_LAYOUTS = {
    "rocm": {"PREFIX": "/usr/local", "ENGINE_OPTIONS": ""},
    "rocm-sglang": {"PREFIX": "/opt/venv", "ENGINE_OPTIONS": "--target /sgl-workspace/sglang/python"},
}


def rocm_base(name, folder):
    target, layout = targets.find(name), _LAYOUTS[name]
    context.stage(target, Extras(), folder)
    shutil.copy(_FILES / "dress_up.py", folder)
    shutil.copy(ROOT / target.lock_path(locks.BASE), folder)
    wanted = [f"python {target.python.version}.*", "pytorch 2.10.* cpu_generic*", "torchvision * cpu*", "pip", "wheel"]
    _lock(folder / "python.lock", wanted)

    engine = f"{target.engine}=={target.python.base.versions[target.engine]}"
    return _build("rocm.Dockerfile", name, folder, **layout, ENGINE=engine)


def users_image(folder):
    context.stage(targets.find("slim"), Extras(), folder)
    return _build("users.Dockerfile", "users", folder)


def browser(folder):
    context.stage(targets.find("slim"), Extras(), folder)
    return _build("browser.Dockerfile", "browser", folder)


def debian():
    return base.ensure(daemon.connect(), targets.tools().base, HostNetwork.detect())


def kubernetes_node():
    return _node("kubernetes", ["kubernetes-server 1.34.*", "kubernetes-client 1.34.*", "etcd", "coredns"])


def slurm_node():
    return _node("slurm", ["apptainer 1.4.*"])


def _node(name, wanted):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        context.stage(targets.find("slim"), Extras(), folder)
        shutil.copytree(_FILES / name, folder / name)
        _lock(folder / "conda.lock", wanted)
        return _build(f"{name}.Dockerfile", name, folder)


def _lock(path, wanted):
    pins = [f"{r.subdir}/{r.file_name} --hash=sha256:{r.sha256.hex()}\n" for r in conda.solve_for_image(wanted)]
    path.write_text("".join(sorted(pins)))


def _build(file, tag, folder, **values):
    """After the stages that the staged Dockerfile starts with, so that the host's mirrors work here too."""
    installers = (folder / "Dockerfile").read_text().partition("FROM ${BASE}")[0]
    online = f"{_SECRETS} --mount=from=installers,source=/installers,target=/installers"
    rest = Template((_FILES / file).read_text()).safe_substitute(values, SECRETS=_SECRETS, ONLINE=online)
    (folder / "Dockerfile").write_text(installers + rest)
    images, options = {"BASE": debian(), "TOOLS": debian()}, build.Options([f"rlbake-stand-in:{tag}"])
    return build.from_context(daemon.connect(), folder, "stand-in", images, HostNetwork.detect(), options).tags[0]
