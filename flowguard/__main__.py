"""Starts the command line. If that cannot even be imported, Python's own status, 1, would read as alerts."""

import sys
import traceback

BROKEN_INSTALL = 3  # Status.UNUSABLE, whose module may be the one that fails


def main() -> None:
    try:
        from flowguard.cli.main import main as command_line
    except Exception:
        traceback.print_exc()
        sys.exit(BROKEN_INSTALL)
    command_line()


if __name__ == "__main__":
    main()
