import atexit
import os
import sys

from trl_search.cli import main
from trl_search.parent import end_with_parent


def run() -> None:
    """Run a command. Under a launcher, a process that has done its work skips the interpreter's teardown.

    Gloo's threads outlive their group. One that lets go of its last tensor during the teardown aborts the process,
    and the launcher then calls a finished job failed.
    """

    @atexit.register  # Registered first, so it runs last.
    def leave() -> None:
        if finished and "WORLD_SIZE" in os.environ:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(0)

    finished = False
    end_with_parent()
    main()
    finished = True


if __name__ == "__main__":
    run()
