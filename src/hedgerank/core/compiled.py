"""Loops over rows, compiled by numba on first use.

numba compiles a function again for each new kind of argument, and a read-only array is a kind of
its own. So pass fresh, contiguous arrays on the path of a request, and a server that has answered
one trial request will never compile again.
"""

from collections.abc import Callable
from typing import Any

import numba
from numba.extending import register_jitable

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function, and keep the machine code beside the source or in the user's cache."""
    try:
        return numba.njit(function, cache=True, **_OPTIONS)
    except RuntimeError:  # neither can be written, so each process compiles for itself
        return numba.njit(function, **_OPTIONS)


def compilable[Function: Callable[..., Any]](function: Function) -> Function:
    """Leave a function as it is for Python, and let `compiled` functions call it too.

    It is inlined, and must not allocate arrays. That spares it a call with many arguments and
    numba's counting of references, which would each cost more than a short function's work.
    """
    return register_jitable(_nrt=False, error_model="numpy", forceinline=True)(function)


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `compilable`, but not inlined: for a long function, which would be slow to compile."""
    return register_jitable(_nrt=False, error_model="numpy")(function)
