"""Start this node's part of the vLLM server, wait for its health, and notice when it dies."""

import asyncio
import ipaddress
import json
import os
import shlex
from collections.abc import Mapping
from dataclasses import replace
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from rlboot.explain.explainer import Explainer
from rlboot.runtimes.torchrun.layout import Share
from rlboot.runtimes.torchrun.plan import Plan, server_command, server_url
from rlboot.specs.verdict import Outcome, VerdictError
from rlboot.state import Attempt
from rlboot.system.job import JobProcess
from rlboot.system.processes import describe_exit
from rlboot.util.console import say
from rlboot.util.deadline import within

_SECONDS_BETWEEN_LOOKS = 1
_SECONDS_FOR_AN_ANSWER = 10
# A trainer that ends closes the group through which it sent weights, and that can end the server first.
_SECONDS_FOR_THE_TRAINER_TO_END = 10


class Server:
    def __init__(self, attempt: Attempt, plan: Plan, share: Share, env: Mapping[str, str]) -> None:
        node = attempt.node
        self._attempt, self._node, self._url = attempt, node, server_url(plan, node.settings)
        self._answers = share == plan.layout.servers[0]
        self._explainer, self._obstacle, self._has_served = Explainer(), "it has not been asked yet", False
        self._refuse_what_cannot_work(plan)
        command = server_command(plan, share, node.settings)
        shown = server_command(plan, share, replace(node.settings, server_args=()))  # the user's may hold a key
        say(f"starting the server: {shlex.join(shown)}")
        process = JobProcess(node.processes, command, {**env, "VLLM_SERVER_DEV_MODE": "1"}, self._explainer.read)
        attempt.background(self._watch_server(attempt.resources.enter_context(process)))

    async def until_healthy(self) -> None:
        """TRL's own client would poll for ever a server that answers 503."""
        timeout = self._node.settings.server_timeout
        try:
            with self._attempt.reminding(lambda: f"still waiting for the server at {self._url}: {self._obstacle}"):
                await within(timeout, self._poll())
        except TimeoutError:
            message = (
                f"The vLLM server on {self._node.facts.label} was not healthy after {timeout:g} s: {self._obstacle}."
            )
            fix = "Read its output there. If it was still loading, raise RLBOOT_SERVER_TIMEOUT."
            raise VerdictError(Outcome.NOT_FORMED.because(message, fix, cause="server-unhealthy")) from None
        self._has_served = True
        if self._answers:
            say(f"the server at {self._url} is healthy")
            self._attempt.background(self._watch_its_health())

    async def _poll(self) -> None:
        while self._answers and (obstacle := await asyncio.to_thread(_obstacle, self._url)):
            self._obstacle = obstacle
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)

    async def _watch_its_health(self) -> None:
        """Only a 503 counts, which means that the engine has died. A server that is busy may not answer at all."""
        while "503" not in await asyncio.to_thread(_obstacle, self._url, and_its_mode=False):
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        await self._fail("lost its engine, and answers 503")

    async def _watch_server(self, process: JobProcess) -> None:
        exit_code = await process.exit_code()
        await process.last_output()
        await self._fail(describe_exit(exit_code))

    async def _fail(self, ending: str) -> None:
        message = f"The vLLM server on {self._node.facts.label} {ending}."
        verdict = Outcome.LOST.because(message, "Read its output there.", cause="server-died")
        if known := self._explainer.explanation():
            verdict = Outcome.LOST.because(
                f"{message} {known.summary}", known.fix, cause=known.cause, evidence=known.evidence
            )
        self._attempt.suspect = verdict
        await asyncio.sleep(_SECONDS_FOR_THE_TRAINER_TO_END * self._has_served)
        raise VerdictError(verdict)

    def _refuse_what_cannot_work(self, plan: Plan) -> None:
        label, model = self._node.facts.label, plan.model or ""
        if model.startswith(("/", ".")) and not os.path.isfile(f"{model}/config.json"):  # noqa: PTH113
            message = f"The server on {label} cannot find {model}/config.json."
            raise VerdictError(Outcome.REFUSED.because(message, "Put the model on every node.", cause="missing-file"))
        if ipaddress.ip_address(plan.server_host).is_global and "server-address" not in self._node.settings.skip:
            message = f"The server would listen on {plan.server_host}, a public address, and would let anyone run code."
            fix = "Name the head by its private address. Behind a firewall, set RLBOOT_SKIP=server-address."
            raise VerdictError(Outcome.REFUSED.because(message, fix))


def _obstacle(url: str, *, and_its_mode: bool = True) -> str:
    """Why the trainer could not use the server, or nothing."""
    direct, path = build_opener(ProxyHandler({})), "/health"
    try:
        direct.open(url + path, timeout=_SECONDS_FOR_AN_ANSWER).close()
        if and_its_mode:
            with direct.open(
                url + (path := "/server_info") + "?config_format=json", timeout=_SECONDS_FOR_AN_ANSWER
            ) as answer:
                return (
                    "" if json.load(answer)["vllm_config"]["weight_transfer_config"] else "it cannot take new weights"
                )
    except HTTPError as error:
        return f"{path} answers {error.code}"
    except (OSError, HTTPException, ValueError, LookupError, TypeError):
        return f"{path} does not answer"
    return ""
