"""SQL's operators and functions on NumPy arrays of floats.

True is 1, false is 0 and null is NaN, so ``value == value`` tells where a value is known.
"""

import operator
from collections.abc import Callable
from functools import reduce

import numpy as np
from sqlglot import exp

from hedgerank.core.arrays import Array
from hedgerank.core.keys import MISSING


def or_null(truth: Array, is_known: Array) -> Array:
    """The values, with null where they are not known."""
    return np.where(is_known, truth, np.nan)


def known(keys: Array) -> Array:
    """Which rows have a key. An empty list is null."""
    return keys != MISSING if keys.ndim == 1 else keys.any(axis=1)


def share_a_key(left: Array, right: Array) -> Array:
    """Whether two values are equal. For a list, whether any of its values is."""
    narrow, wide = sorted((each.reshape(len(each), -1) for each in (left, right)), key=_width)
    matches = (((wide == keys[:, None]).any(axis=1) & (keys != MISSING)) for keys in narrow.T)
    return or_null(reduce(operator.or_, matches), known(left) & known(right))


def _width(matrix: Array) -> int:
    return int(matrix.shape[1])


def compared(compare: Callable[[Array, Array], Array], left: Array, right: Array) -> Array:
    """A comparison, which is null if either side is."""
    return or_null(compare(left, right), (left == left) & (right == right))


def between(value: Array, low: Array, high: Array) -> Array:
    """BETWEEN, which includes both ends."""
    return conjunction(compared(operator.ge, value, low), compared(operator.le, value, high))


def negation(flag: Array) -> Array:
    """NOT."""
    return 1.0 - flag


def conjunction(left: Array, right: Array) -> Array:
    """AND, which is false if either side is, even beside a null."""
    return np.where(np.fmin(left, right) == 0, 0.0, left * right)


def disjunction(left: Array, right: Array) -> Array:
    """OR, which is true if either side is, even beside a null."""
    return np.where(np.fmax(left, right) == 1, 1.0, left + right)


def choice(flag: Array, then: Array, otherwise: Array) -> Array:
    """IF, for which a null condition is not met."""
    return np.where(flag == 1, then, otherwise)


def _power(base: Array, exponent: Array) -> Array:
    return or_null(base**exponent, (base == base) & (exponent == exponent))  # NaN ** 0 is 1


ORDER: dict[type[exp.Expr], Callable[..., Array]] = {
    exp.LT: operator.lt,
    exp.LTE: operator.le,
    exp.GT: operator.gt,
    exp.GTE: operator.ge,
}
ARITHMETIC: dict[type[exp.Expr], Callable[..., Array]] = {
    exp.Add: np.add,
    exp.Sub: np.subtract,
    exp.Mul: np.multiply,
    exp.Div: np.divide,
    exp.Mod: np.fmod,
}
OF_MANY: dict[str, Callable[[Array, Array], Array]] = {
    **dict.fromkeys(["COALESCE", "IFNULL"], lambda one, other: np.where(one == one, one, other)),
    "GREATEST": np.fmax,
    "LEAST": np.fmin,
}
FUNCTIONS: dict[tuple[str, int], Callable[..., Array]] = {  # by name and number of arguments
    ("ABS", 1): np.abs,
    ("CBRT", 1): np.cbrt,
    ("CEIL", 1): np.ceil,
    ("CEILING", 1): np.ceil,
    ("EXP", 1): np.exp,
    ("FLOOR", 1): np.floor,
    ("LN", 1): np.log,
    ("LOG1P", 1): np.log1p,
    ("LOG2", 1): np.log2,
    ("LOG10", 1): np.log10,
    ("SIGN", 1): np.sign,
    ("SQRT", 1): np.sqrt,
    ("NULLIF", 2): lambda value, null: np.where(value == null, np.nan, value),
    ("POW", 2): _power,
    ("POWER", 2): _power,
}
