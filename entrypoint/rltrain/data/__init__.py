"""Users' data, as the train.parquet and test.parquet that verl reads. Start at `bake.py`.

`rlbake build --dataset` uses this on the host, and prepare-gsm8k.py in an image.
"""

from typing import Any

Row = dict[str, Any]
SPLITS = ("train", "test")


class DataError(Exception):
    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause} {fix}")
        self.cause, self.fix = cause, fix
