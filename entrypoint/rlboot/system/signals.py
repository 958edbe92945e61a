"""The signals that come to rlboot itself."""

import asyncio
import signal
from collections.abc import Callable

STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_PASSED_ON = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGQUIT)


class Signals:
    """rlboot starts with the stops blocked, since PID 1 drops a signal for which it has no handler yet."""

    def __init__(self) -> None:
        self.stopped = asyncio.Event()
        self.stop_signal = signal.SIGTERM
        self.pass_on: Callable[[signal.Signals], None] = lambda _number: None

    def __enter__(self) -> "Signals":
        loop = asyncio.get_running_loop()
        for number in _PASSED_ON:
            loop.add_signal_handler(number, lambda number: self.pass_on(number), number)
        for number in STOPS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # respect nohup
                loop.add_signal_handler(number, self._on_stop, number)
        # When hundreds of Ray's processes end together, their SIGCHLDs fill the loop's socket. Any one of them will do.
        signal.set_wakeup_fd(signal.set_wakeup_fd(-1), warn_on_full_buffer=False)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOPS)
        return self

    def __exit__(self, *_error: object) -> None:
        """The verdict is fixed. A late signal must neither replace its exit code nor write to the closed loop."""
        signal.pthread_sigmask(signal.SIG_BLOCK, (*STOPS, *_PASSED_ON))
        signal.set_wakeup_fd(-1)

    def _on_stop(self, number: signal.Signals) -> None:
        if not self.stopped.is_set():
            self.stop_signal = number
            self.stopped.set()
        elif number == self.stop_signal == signal.SIGINT:  # a second Ctrl-C
            self.pass_on(signal.SIGKILL)
