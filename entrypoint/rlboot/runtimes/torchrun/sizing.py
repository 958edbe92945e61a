"""How many GPUs the vLLM server gets, if the user has not said, and whether the model fits on them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rlboot.runtimes.torchrun.layout import Layout
from rlboot.specs import fitting
from rlboot.specs.findings import Finding
from rlboot.specs.fitting import Changes
from rlboot.specs.memory import SAVES_MEMORY, Engine, Training, Usage
from rlboot.specs.model import Model
from rlboot.specs.settings import Settings
from rlboot.trainers.base import Recipe

SERVERS_SHARE = 0.85  # the trainer's weights arrive beside the engine's own memory
_VARIABLE = "RLBOOT_SERVER_GPUS"
_RECIPES_TOKENS, _RECIPES_CONTEXT, _LORA_RANK = 8 * 1536, 2048, 16


@dataclass(frozen=True)
class Workload:
    """What is known of a job that may get a server."""

    model: Model | None = None
    gpu_bytes: int = 0
    recipe: Recipe | None = None

    @property
    def sized_model(self) -> Model | None:
        """The model, if its use of memory can be worked out."""
        model = self.model
        return model if model and model.parameters and self.gpu_bytes and not model.is_quantized else None


def choose(layouts: Sequence[Layout], usual: Layout, work: Workload, settings: Settings) -> Layout:
    """`layouts` are all that are possible, from the colocated one to that with the largest server."""
    if settings.server_gpus is not None:
        return usual
    if recipe := work.recipe:  # a restart needs as many ranks as saved its checkpoint
        layouts = [each for each in layouts if each.ranks == recipe.saved_ranks] or layouts
    larger = [each for each in layouts if each.serving >= usual.serving] or layouts
    served = next((each for each in larger if not fitting.shortfalls(_server(each, work, settings))), larger[0])
    if not recipe or settings.server_args or settings.uneven or layouts[0].servers:
        return served
    # With a server, either it or the trainer is always waiting. So the recipe has one only if that fits better.
    return min(layouts[0], served, key=lambda layout: _strain(layout, work, recipe, settings))


def findings(chosen: Layout, layouts: Sequence[Layout], work: Workload, settings: Settings) -> Iterator[Finding]:
    def estimate(changes: Changes) -> Usage:
        layout = next((each for each in layouts if each.serving == changes.get(_VARIABLE)), chosen)
        return _server(layout, work, settings)

    remedies = [{_VARIABLE: each.serving} for each in layouts if each.serving > chosen.serving]
    return fitting.findings(estimate, remedies)


def _strain(layout: Layout, work: Workload, recipe: Recipe, settings: Settings) -> tuple[int, float]:
    if not (model := work.sized_model):
        return 0, 0
    gpu, rank = work.gpu_bytes, _LORA_RANK * recipe.has_lora
    training = Training.with_deepspeed(model, recipe.zero_stage, layout.ranks, _RECIPES_TOKENS, rank)
    trainer = Usage(gpu, None, {"update": training}, frozen=training.weights * recipe.has_reference)
    if layout.servers:
        return max(map(fitting.strain, (trainer, _server(layout, work, settings))))
    sizes = fitting.engine_sizes(model, len(layout.trainers[0].trains))
    engines = (Engine(model, share * gpu, tensor, _RECIPES_CONTEXT) for tensor, share in sizes)
    return min(fitting.strain(replace(trainer, engine=engine)) for engine in engines)


def _server(layout: Layout, work: Workload, settings: Settings) -> Usage:
    options = " ".join(settings.server_args).replace("_", "-")
    if not (layout.servers and (model := work.sized_model)) or SAVES_MEMORY.search(options):
        return Usage(work.gpu_bytes)
    shares = re.findall(r"--gpu-memory-utilization[ =](0?\.\d+|1)", options) or [SERVERS_SHARE]
    contexts = re.findall(r"--max-model-len[ =](\d+)(?!\S)", options) or [0]  # otherwise, the most that fits
    tensor, allowance = len(layout.servers[0].serves), float(shares[-1]) * work.gpu_bytes
    return Usage(work.gpu_bytes, Engine(model, allowance, tensor, int(contexts[-1]), stages=len(layout.servers)))
