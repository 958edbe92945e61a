"""Run kubectl, which knows the user's clusters and how to log in to them."""

import json
import subprocess
from dataclasses import dataclass
from typing import Any

from rlbake.errors import RlbakeError
from rlbake.process import require

_SECONDS_ALLOWED = 120


class KubectlError(RlbakeError):
    pass


@dataclass(frozen=True)
class Kubectl:
    namespace: str | None = None
    context: str | None = None

    def command(self, *arguments: str) -> list[str]:
        program = require("kubectl", "Install it, or give the output of --dry-run to someone who has it.")
        where = {"namespace": self.namespace, "context": self.context}
        return [program, *(f"--{flag}={value}" for flag, value in where.items() if value), *arguments]

    def run(self, *arguments: str, stdin: str = "") -> str:
        cause, command = f"`kubectl {arguments[0]}` failed.", self.command(*arguments)
        try:
            done = subprocess.run(command, input=stdin.encode(), capture_output=True, timeout=_SECONDS_ALLOWED)
        except subprocess.TimeoutExpired as error:
            raise KubectlError(f"{cause} It had no answer in {_SECONDS_ALLOWED} s.", "Check the network.") from error
        if done.returncode:
            details = (done.stderr or done.stdout).decode(errors="replace").strip()[-3000:]
            raise KubectlError(cause, "Correct the error above.", details=details)
        return done.stdout.decode(errors="replace")

    def get(self, kind: str, name: str) -> Any:
        """None if there is no such object."""
        return json.loads(self.run("get", kind, name, "--ignore-not-found", "--output=json") or "null")

    def items(self, kind: str, *selectors: str) -> list[Any]:
        return list(json.loads(self.run("get", kind, *selectors, "--output=json") or "{}").get("items", ()))
