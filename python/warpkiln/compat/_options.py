"""Refusing what an original offers and we do not."""


def require_option(name: str, value: object, *supported: object) -> None:
    if value not in supported:
        expected = " or ".join(map(repr, supported))
        raise NotImplementedError(f"{name} is {value!r}, expected {expected} in warpkiln")
