"""An earlier name of rltrain.data."""

import sys

from rltrain.data import DataError, files, hub, tasks

__all__ = ["DataError", "files", "hub", "tasks"]

sys.modules |= {f"{__name__}.files": files, f"{__name__}.hub": hub, f"{__name__}.tasks": tasks}
