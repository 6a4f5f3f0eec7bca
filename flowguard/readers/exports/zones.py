"""Time zones that Arrow does not know by name: this machine's, those of Windows, and abbreviations."""

import re
import time
from datetime import datetime, timedelta

import numpy as np

from flowguard.flows import MICROSECONDS

QUARTER_HOUR = 900 * MICROSECONDS  # every zone's offset is a multiple of it, and so is every change's time
_EPOCH = datetime(1970, 1, 1)
_QUARTERS = (96, 8_000_000)  # from 2 January 1970 to about 2200: what every system can convert

# Hours ahead of UTC in winter, for the commonest of Windows's English names.
_WINDOWS_HOURS = {
    -10: ["Hawaiian"],
    -9: ["Alaskan"],
    -8: ["Pacific"],
    -7: ["Mountain", "US Mountain"],
    -6: ["Central"],
    -5: ["Eastern", "US Eastern"],
    -4: ["Atlantic"],
    0: ["GMT", "Greenwich", "Coordinated"],
    1: ["W. Europe", "Central Europe", "Central European", "Romance"],
    2: ["E. Europe", "FLE", "GTB", "South Africa"],
    5.5: ["India"],
    8: ["China", "Taipei", "W. Australia"],
    9: ["Tokyo", "Korea"],
    10: ["AUS Eastern", "E. Australia"],
    12: ["New Zealand"],
}
# Those that are taken to have one meaning. CST and IST, for two, have several.
_ABBREVIATIONS = {
    -10: "HST",
    -9: "AKST",
    -8: "PST AKDT",
    -7: "MST PDT",
    -6: "MDT",
    -5: "EST CDT",
    -4: "EDT",
    0: "UTC GMT WET",
    1: "CET BST WEST",
    2: "CEST EET SAST",
    3: "EEST MSK",
    8: "SGT HKT AWST",
    9: "JST KST",
    10: "AEST",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
}


def abbreviated_offset(name: str) -> float | None:
    """Microseconds ahead of UTC, from a name such as "PDT"."""
    offsets = (hours for hours, names in _ABBREVIATIONS.items() if name in names.split())
    return next((hours * 3600 * MICROSECONDS for hours in offsets), None)


def windows_offset(name: str) -> float | None:
    """Microseconds ahead of UTC, from a name such as "Eastern Daylight Time"."""
    if parts := re.fullmatch(r"(.+) (?:Standard|Universal|(Daylight|Summer)) Time", name):
        for hours, regions in _WINDOWS_HOURS.items():
            if parts[1] in regions:
                return (hours + bool(parts[2])) * 3600 * MICROSECONDS
    return None


def from_machine_zone(times: np.ndarray) -> np.ndarray:
    """This machine's wall-clock times in UTC, each by the offset on its own date. In microseconds."""
    if time.tzname == ("UTC", "UTC"):
        return times
    quarters = np.clip(np.nan_to_num(times) // QUARTER_HOUR, *_QUARTERS)
    distinct, places = np.unique(quarters, return_inverse=True)
    walls = distinct * QUARTER_HOUR
    seconds = [(_EPOCH + timedelta(microseconds=wall)).timestamp() for wall in walls.tolist()]
    return np.asarray(times + (np.array(seconds) * MICROSECONDS - walls)[places])


def machine_zone_name() -> str:
    return "/".join(dict.fromkeys(time.tzname))
