"""Questions and answers, as the train.parquet and test.parquet that verl reads.

`rlbake build --dataset` uses this on the host, and prepare-gsm8k.py in an image.
"""


class DataError(Exception):
    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause} {fix}")
        self.cause, self.fix = cause, fix
