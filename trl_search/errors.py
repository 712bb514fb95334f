"""The errors that users are meant to read. The command line prints them without a traceback."""


class InputError(ValueError):
    """A file, column, option or model cannot be used as given."""


class RunError(RuntimeError):
    """A run cannot go on. What it has recorded is kept."""


class BadProblem(ValueError):
    """One problem cannot be searched. It is skipped, counted and named, and the run goes on."""


def without_servers_words(reason: str) -> str:
    """Why a problem was skipped, for the public. What a server says may hold its paths."""
    return reason.partition(": ")[0] if reason.startswith("the server ") else reason
