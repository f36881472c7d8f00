"""Scales, and ticks at round values. A place is a percentage of the axis."""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta, tzinfo
from itertools import pairwise
from typing import Any, NamedTuple

_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_TIME_STEPS = (
    *(0.1, 0.2, 0.5),
    *(unit * count for unit in (1, _MINUTE) for count in (1, 2, 5, 10, 15, 30)),
    *(_HOUR * count for count in (1, 2, 3, 6, 12)),
    *(_DAY * count for count in (1, 2, 4, 7, 14, 30, 90, 180, 365)),
)
_SHORT = ((10**12, "T"), (10**9, "G"), (10**6, "M"), (10**3, "k"))
_UNITS = ((_DAY, "d"), (_HOUR, "h"), (_MINUTE, "m"))


class Axis(NamedTuple):
    low: float
    high: float
    ticks: dict[float, str]

    def place(self, value: float) -> float:
        return round(min(max(100 * (value - self.low) / (self.high - self.low), 0), 100), 2)


def _time_step(least: float) -> float:
    return next((step for step in _TIME_STEPS if step >= least), least)


def _from_zero(step: float, most: float, units: tuple[tuple[int, str], ...], plain: str) -> Axis:
    size, unit = next(((size, unit) for size, unit in units if step >= size), (1, plain))
    values = [step * n for n in range(max(math.ceil(most / step), 1) + 1)]
    return Axis(
        0, values[-1], {value: f"{value / size:g}{unit}" if value else "0" for value in values}
    )


def of_seconds(most: float) -> Axis:
    return _from_zero(_time_step(most / 3), most, _UNITS, "s")


def of_counts(most: float) -> Axis:
    power = 10 ** math.floor(math.log10(max(most / 3, 1)))
    step = next(power * n for n in (1, 2, 5, 10) if power * n >= most / 3)
    return _from_zero(step, most, _SHORT, "")


def of_times(first: datetime, last: datetime, zone: tzinfo) -> Axis:
    """Its values are timestamps."""
    margin = max((last - first) / 40, (timedelta(seconds=2) - (last - first)) / 2)
    first, last = first - margin, last + margin
    step = max(_time_step((last - first).total_seconds() / 4), 1)
    form = "%b %d" if step >= _DAY else "%a %H:%M" if step >= 3 * _HOUR else "%H:%M"
    form += ":%S" * (step < _MINUTE)
    times = _round_times(first.astimezone(zone), last, timedelta(seconds=step))
    return Axis(
        first.timestamp(), last.timestamp(), {t.timestamp(): t.strftime(form) for t in times}
    )


def _round_times(first: datetime, last: datetime, step: timedelta) -> Iterator[datetime]:
    time = first.replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
    time += step * math.ceil((first - time) / step)
    while time <= last:
        if time.timestamp() >= first.timestamp():  # not in an hour that clocks go through twice
            yield time
        time += step


def band(x: Axis, y: Axis, points: Sequence[Any]) -> str:
    """An SVG path of the expected ranges. Each reaches half way to the next point."""
    places = [x.place(point.at.timestamp()) for point in points]
    edges = [0, *(round((left + right) / 2, 2) for left, right in pairwise(places)), 100]
    return "".join(
        f"M{left} {y.place(point.low)}H{right}V{y.place(point.high)}H{left}Z"
        for point, (left, right) in zip(points, pairwise(edges), strict=False)
        if point.high is not None
    )
