"""Refusing what an original offers and we do not."""


def require_option(name: str, value: object, *supported: object) -> None:
    if value not in supported:
        expected = " or ".join(map(repr, supported))
        raise NotImplementedError(f"{name} is {value!r}, expected {expected} in warpkiln")


def accept_hint(name: str, value: object, *known: object) -> None:
    """For an option that chooses among the original's kernels, and so cannot change a result."""
    if value not in known:
        raise ValueError(f"{name} is {value!r}, expected one of {', '.join(map(repr, known))}")
