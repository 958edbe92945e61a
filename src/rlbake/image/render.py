"""Turn a target into its Dockerfile. Nothing is looked up here: all pins are data."""

import json
import shlex
from collections.abc import Iterable

import jinja2

from rlbake.image.extras import Extras
from rlbake.image.targets import Target
from rlbake.paths import ROOT

# Where a build context holds what the user added.
USER_CODE = "user/code"
CONSTRAINTS = "user/constraints.txt"


def dockerfile(target: Target, extras: Extras | None = None) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ROOT / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["shell"] = _shell
    return environment.get_template(f"{target.template}.Dockerfile.j2").render(
        target=target,
        extras=extras or Extras(),
        manifest=_manifest(target),
        user_code=USER_CODE,
        constraints=CONSTRAINTS,
    )


def _shell(words: str | Iterable[str]) -> str:
    return shlex.join([words] if isinstance(words, str) else words)


def _manifest(target: Target) -> str:
    """What the image tells rlboot about itself; `rlboot.image` reads it."""
    gpu = target.gpu and target.gpu.model_dump(exclude={"compile_for"})
    about = {"trainer": target.trainer, "engine": target.engine, "gpu": gpu, "packages": target.headline}
    return json.dumps({"target": target.name, **about})
