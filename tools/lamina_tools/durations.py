"""Times as people read them."""

_UNITS = ("s", 1), ("ms", 1e3), ("µs", 1e6), ("ns", 1e9)


def duration(seconds: float) -> str:
    unit, scale = next((pair for pair in _UNITS if seconds * pair[1] >= 1), _UNITS[-1])
    value = round(seconds * scale, 2)
    return f"{value:.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"
