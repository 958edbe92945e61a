import signal

# Before the imports, which take a moment: see rlboot.system.signals.
signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGTERM, signal.SIGINT, signal.SIGHUP))

from rlboot.cli import main  # noqa: E402

main()
