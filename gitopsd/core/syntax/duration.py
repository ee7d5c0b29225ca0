"""Durations as Go writes them, such as `1h30m`."""

import re

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_TERM = r"([0-9]{1,18}(?:\.[0-9]{0,18})?|\.[0-9]{1,18})(ns|us|µs|μs|ms|s|m|h)"
_LONGEST = 2**63 / 1e9  # Go's own limit


def parse_duration(text: str) -> float:
    """Returns the seconds. Raises ValueError."""
    if text == "0":
        return 0.0
    if len(text) > 100 or not re.fullmatch(f"(?:{_TERM})+", text):
        raise ValueError(f"{text[:100]!r} is not a duration; write it like 30s, 5m or 1h30m")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_TERM, text))
    if seconds > _LONGEST:
        raise ValueError(f"{text!r} is longer than 292 years")
    return seconds


def format_duration(seconds: float) -> str:
    if seconds < 1:
        return f"{round(seconds * 1000)}ms"
    minutes, rest = divmod(round(seconds, 3), 60)
    hours, minutes = divmod(int(minutes), 60)
    return "".join(f"{amount:.7g}{unit}" for amount, unit in ((hours, "h"), (minutes, "m"), (rest, "s")) if amount)
