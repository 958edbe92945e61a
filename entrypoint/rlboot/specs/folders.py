"""Where things lie in every image."""

from pathlib import Path

RECIPES = Path("/opt/rlbake/bin")
TINY = Path("/opt/rlbake/rehearsal")
SIMULATOR = Path("/mnt/rlbake-simulator")  # only where `rlbake smoke` mounts it

# These are SageMaker's places, which other platforms do not mind.
ML = Path("/opt/ml")
CODE = ML / "code"
CHECKPOINTS = ML / "checkpoints"
MODEL = ML / "model"
OUTPUT = ML / "output/data"

# In the output folder.
LEFT_FILES, TENSORBOARD = "files", "tensorboard"
