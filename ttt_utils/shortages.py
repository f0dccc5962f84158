"""A full disk and a lack of memory, which every library reports in its own words."""

import re

_SIGNS = {
    "The disk is full. Free some space, or name a folder on another disk": (
        r"No space left on device|not enough space on the disk|[Dd]isk quota exceeded"
    ),
    "There is too little memory. Free some, raise `ulimit -v` if it is set, or lower the batch sizes": (
        r"(?i)MemoryError|out of memory|not enough memory|can(no|')t allocate|bad_alloc|malloc of size"
        r"|failed to map segment|cannot map zero-fill|(start new|to launch worker) thread|paging file is too small"
    ),
}


def shortage(error: BaseException | None) -> str | None:
    """The cause and the fix, if `error` or one that led to it shows either."""
    trace = ""
    while error:
        trace += f"{error!r} {error} "
        error = error.__context__
    causes = (cause for cause, signs in _SIGNS.items() if re.search(signs, trace))
    return next((f"{cause}; the same command then goes on from what is finished." for cause in causes), None)
