"""Tell what kind of error one line is, if any."""

import re
from enum import IntEnum

from rlboot.explain import tracebacks
from rlboot.explain.quotations import is_quotation, was_caught

FATAL = (
    *(b"unhandled exception: ", b"llvm error: ", b"terminated with exception: ", b"double free or corruption"),
    *(b"segmentation fault", b"fatal python error", b"fatal error: ", b"what():  ", b"check failed: "),
    *(b"panicked at ", b"error: unrecognized arguments", b"error: argument ", b"error: the following arguments"),
    # Hydra prints these with no traceback.
    *(b"cannot find primary config", b"': could not find '", b"mismatched input '", b"no viable alternative at input"),
    *(b"missing mandatory value: ", b"error parsing override", b"could not override '"),
)
FROM_NCCL = b"nccl warn "
LOGGED = (
    *(b"command not found", b"no such file or directory", b"permission denied", b": unbound variable"),
    *(b"(core dumped)", b" killed  ", b"died with <signal", b"bad substitution", b"can't open file '"),
    *(b"sigterm received at", b"sigsegv received at", b"sigbus received at", b"illegal instruction"),
    *(b"cuda error", b"cuda failure", b"curesult error", b" aborted  ", b"bus error", b"floating point exception"),
    *(b"failed (exitcode: -", b"traceback : signal "),  # torchrun's only words for a rank that a signal killed
)
RELAYED = (b"a worker died or was killed", b"the actor is dead because", b"received sigquit from a child")

# C++ logs a level as one letter: before the date in torch and gRPC, and after the time in Ray.
_LOGGED_AS_FATAL = re.compile(rb"\bF\d{3,4} \d\d:|,\d{3} [CF] \d")
_LOGGED_AS_AN_ERROR = re.compile(
    rb"\b(?:ERROR|FATAL|CRITICAL)\b|(?:^|[ \]])[Ee]rror: |^Error \w|\[E\d{3,4} |\bE\d{4} \d\d:|,\d{3} E \d"
)
# vLLM logs each line of a traceback as an error of its own.
_CONTINUATION = re.compile(rb"\.py:\d+\](?:   |\s*$)")
# What says only that something else failed.
_SYMPTOM = re.compile(
    rb"RayTaskError|Actor(?:Died|Unavailable)Error|RayActorError|WorkerCrashedError|OwnerDiedError|Engine\w*DeadError"
    rb"|EngineGenerateError|ChildFailedError|ProcessExitedException|SignalException|CalledProcessError|CancelledError"
    rb"|ServerDisconnectedError|BrokenPipeError|EOFError|ConnectionResetError|ncclRemoteError|remote process exited"
    rb"|(?:reset|closed) by (?:remote )?peer|Connection (?:refused|aborted|was likely closed)|RemoteDisconnected"
    rb"|[Ss]ee (?:the )?(?:root cause|stack trace)|check the stack trace|initialization failed due to an exception"
    rb"|A worker died|(?:srun|slurmstepd): error: .*(?:Exited|Terminated|CANCELLED)|failed \(exitcode: \d"
    rb"|collective operation timeout|wait timeout after|server can't be reached|Received sigquit"
    rb"|EngineCore (?:failed to start|encountered)|Executor failed|died unexpectedly|worker process has died"
    rb"|RuntimeError: cancelled|\(SIGTERM\) received by PID"
)
_NO_ERROR = re.compile(rb"Traceback \(most|File \"|Exception ignored|[Rr]etrying|Error executing job|HYDRA_FULL_ERROR")
# What healthy jobs print too, as they probe for what they can do without.
_ROUTINE = re.compile(
    rb"pip's dependency resolver|Unable to register cu\w+ factory|df: \S+/autotune|Failed to open libibverbs"
    rb"|aws-ofi-nccl initialization failed|NET/OFI Failed to initialize \w+ protocol|Got non-fatal async event"
    rb"|metrics exporter agent|is over \d+% full"
)


class Kind(IntEnum):
    """The most telling first."""

    RAISED = 0
    FROM_NCCL = 1
    LOGGED = 2
    SYMPTOM = 3


def kind_of(line: bytes) -> Kind | None:
    lowered, raised = line.lower(), None
    if FROM_NCCL in lowered:
        kind, at = Kind.FROM_NCCL, lowered.find(FROM_NCCL)
    elif raised := tracebacks.EXCEPTION.search(line):
        kind, at = Kind.RAISED, raised.start("name")
    elif phrase := next(filter(lowered.__contains__, FATAL + LOGGED + RELAYED), None):
        kind, at = Kind.RAISED if phrase in FATAL else Kind.LOGGED, lowered.find(phrase)
    elif logged := _LOGGED_AS_FATAL.search(line):
        kind, at = Kind.RAISED, logged.start()
    elif (logged := _LOGGED_AS_AN_ERROR.search(line)) and not _CONTINUATION.search(line):
        kind, at = Kind.LOGGED, logged.start()
    else:
        return None
    if was_caught(line[:at]) or is_quotation(line, line[:at]) or _NO_ERROR.search(line, 0, at if raised else len(line)):
        return None
    if b"RayTaskError" in line and b"ray::" in line:  # Ray's wrapper, which the error itself follows
        return None
    if _ROUTINE.search(line):
        return None
    return Kind.SYMPTOM if _SYMPTOM.search(line) else kind
