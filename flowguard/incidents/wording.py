"""Numbers, spans of time and ports, as a person would say them."""

from collections.abc import Sequence

from flowguard.protocols.ip import PROTOCOL_NAMES


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if round(count) == 1 else 's'}"


def some(names: Sequence[str], noun: str, most: int = 2, count: int = 0) -> str:
    """`a and b`, or if there are more than `most`, `3 hosts`. `count` is for a list that was cut."""
    if max(count, len(names)) > most:
        return counted(max(count, len(names)), noun)
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def span(seconds: float) -> str:
    for unit, size, used_from in (
        ("days", 86_400, 172_800),
        ("h", 3600, 7200),
        ("min", 60, 120),
        ("s", 1, 1),
    ):
        if seconds >= used_from:
            return f"{_short(seconds / size)} {unit}"
    return f"{_short(seconds * 1000)} ms" if seconds >= 0.001 else "under 1 ms"


def volume(count: float) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{_short(count / size)} {unit}"
    return counted(count, "byte")


def share(part: float, whole: float) -> str:
    """A percentage that reads 0% or 100% only when it is."""
    percent = round(100 * part / whole)
    return f"{min(max(percent, 1), 99) if 0 < part < whole else percent}%"


def protocol_name(number: int) -> str:
    return PROTOCOL_NAMES.get(number, f"protocol {number}")


def service_name(service: int) -> str:
    """`443/tcp`, from a protocol and port packed in one number."""
    return f"{service & 0xFFFF}/{protocol_name(service >> 16)}"


def _short(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}".removesuffix(".0")
