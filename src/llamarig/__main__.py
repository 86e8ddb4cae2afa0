"""The `llamarig` command."""

import signal


def main() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # during the imports, Python's handler would print a traceback
    from llamarig import tasks

    tasks.main()


if __name__ == "__main__":
    main()
