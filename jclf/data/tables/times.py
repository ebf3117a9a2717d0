"""Dates as days since 1970, and times of day and durations as hours."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float

from jclf.data.tables.cells import matches

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK_AFTER = r"(,?[ T]\d.*)?$"
_YEAR_FIRST = r"^\d{4}[-/.]\d\d?[-/.]\d\d?" + _CLOCK_AFTER
_YEAR_LAST = r"^\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})" + _CLOCK_AFTER
_MONTH_NAMED = rf"^(\d\d?[- ]{_MONTH}[- ]|{_MONTH} \d\d?,? )(\d\d|\d{{4}})" + _CLOCK_AFTER
_TIME = (
    r"(?i)^(?:(?P<days>-?\d+) days?,? \+?)?(?P<sign>-)?(?P<hours>\d+):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d(?:\.\d+)?))? ?(?:(?P<half>[ap])\.? ?m\.?)?$"
)
EPOCH = pd.Timestamp("1970-01-01", tz="UTC").as_unit("s")


def are_dates(texts: pa.Array) -> Bool[np.ndarray, " texts"]:
    return matches(texts, f"{_YEAR_FIRST}|{_YEAR_LAST}|{_MONTH_NAMED}")


def proven_day_first(texts: pa.Array) -> bool | None:
    """Whether the day comes before the month. 31/01/2020 proves it, and 02/01/2020 proves nothing."""
    year_last = texts.filter(matches(texts, _YEAR_LAST))
    day_first = matches(year_last, r"^(1[3-9]|[23]\d)|^\d+\.").any()  # nobody writes the month first with points
    month_first = matches(year_last, r"^\d+\D(1[3-9]|[23]\d)").any()
    return None if day_first == month_first else bool(day_first)


def day_or_month_first(texts: pa.Array) -> Bool[np.ndarray, " texts"]:
    """True for the dates whose meaning depends on which comes first."""
    return matches(texts, _YEAR_LAST)


def parse_dates(texts: pa.Array, day_first: bool) -> Float[np.ndarray, " texts"]:
    """NaN for what is not a date."""
    spelt, days = texts.to_pandas(), np.full(len(texts), np.nan)
    year_last = day_or_month_first(texts)
    for chosen, swapped in ((year_last, day_first), (are_dates(texts) & ~year_last, False)):
        moments = pd.to_datetime(spelt[chosen], format="mixed", dayfirst=swapped, utc=True, errors="coerce")
        days[chosen] = (moments - EPOCH) / pd.Timedelta(days=1)
    return days


def are_times(texts: pa.Array) -> Bool[np.ndarray, " texts"]:
    return matches(texts, _TIME)


def are_clock_readings(texts: pa.Array) -> bool:
    """Whether all are like 0830, or all like 083000. So many codes would hardly all fit a clock."""
    fits = (matches(texts, rf"^([01]\d|2[0-3])([0-5]\d){{{fields}}}$|^24(00){{{fields}}}$").all() for fields in (1, 2))
    return len(texts) > 20 and any(fits)


def parse_times(texts: pa.Array, bare: bool = False) -> Float[np.ndarray, " texts"]:
    """NaN for what is not a time. Two fields are hours and minutes, unless they are the likes of 59:30 by 1:02:10.

    `bare` also takes 0830 and 083000, even after a spreadsheet has dropped their first zeros.
    """
    if bare:
        with_seconds = matches(texts, r"^\d{5,6}$").any()
        padded = pc.if_else(pc.ascii_is_decimal(texts), pc.ascii_lpad(texts, 6 if with_seconds else 4, "0"), texts)
        texts = pc.replace_substring_regex(padded, r"^(\d\d)(\d\d)(\d\d)?$", r"\1:\2:\3" if with_seconds else r"\1:\2")
    fields = texts.to_pandas().str.extract(_TIME)
    days, hours, minutes, seconds = (
        fields[name].astype(float).to_numpy() for name in ("days", "hours", "minutes", "seconds")
    )
    half = fields["half"].astype(object).fillna("").map(str.lower).to_numpy()
    hours = np.where(half == "", hours, hours % 12 + 12 * (half == "p"))
    clock = hours + minutes / 60 + np.nan_to_num(seconds) / 3600
    short, long = np.isnan(seconds) & ~np.isnan(hours), ~np.isnan(seconds)
    if short.any() and long.any() and hours[long].max() < 24 <= hours[short].max() < 60:
        clock[short] /= 60
    return 24 * np.nan_to_num(days) + np.where(fields["sign"].notna(), -clock, clock)
