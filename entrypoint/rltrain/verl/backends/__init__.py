"""What differs between verl's training back ends."""

from rlboot.specs.fitting import Changes
from rltrain.verl.backends.base import Backend
from rltrain.verl.backends.fsdp import Fsdp
from rltrain.verl.backends.megatron import Megatron
from rltrain.verl.run import VerlRun

BACKENDS: tuple[type[Backend], ...] = (Fsdp, Megatron, Backend)


def of(run: VerlRun, changes: Changes | None = None) -> Backend:
    return next(kind for kind in BACKENDS if kind.trains(run))(run, changes or {})
