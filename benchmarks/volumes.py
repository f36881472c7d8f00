"""The volume rule on public series with injected faults, beside a z-score of 3 over 14 days.

The data is not in this repository. Put the files below in the folder that $VOLUME_SERIES names.
"""

import csv
import json
import math
import os
import random
import statistics
import sys
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

_R = "vincentarelbundock/Rdatasets/1dcc2bf5f955cc1224a3e1307256e1fe86b68dae/csv"
FILES = [
    f"{_R}/modeldata/Chicago.csv",
    f"{_R}/tsibbledata/vic_elec.csv",
    f"{_R}/fpp2/hyndsight.csv",
    f"{_R}/fpp3/melb_walkers.csv",
    f"{_R}/forecast/taylor.csv",
    f"{_R}/mosaicData/BirthsSSA.csv",
    "numenta/NAB/ea702d75cc2258d9d7dd35ca8e5e2539d71f3140/data/realKnownCause/nyc_taxi.csv",
    "facebook/prophet/181f4479878bea9234973e0fdfd46403657fed34/examples/example_wp_log_R.csv",
    "christophM/interpretable-ml-book/c3b7569830afddeea6e255b62b80d0aeaa7790e3/data/bike-sharing-daily.csv",
]
FOLDER = Path(os.environ.get("VOLUME_SERIES", "series"))
HOUR, DAY = 3600, 86400
FAULTS = {"empty": 0, "half": 0.5, "double": 2}
FAULT_RATE = 0.01  # of each; a fault stays in the history of the runs after it
WARM_UP, LONGEST, RUNS = 28 * DAY, 1500, 20_000  # each series is repeated up to that many runs


def read(name, column, step, dates=None, start=None, scale=lambda value: value):
    """Sums by hour or day. Without a column of dates, values are evenly spaced from `start`."""
    sums = Counter()
    with (FOLDER / f"{name}.csv").open() as file:
        for number, row in enumerate(csv.DictReader(file)):
            time = datetime.fromisoformat(row[dates] if dates else start[0]).replace(tzinfo=UTC)
            time += timedelta(seconds=0 if dates else number * start[1])
            sums[int(time.timestamp()) // step * step] += scale(float(row[column]))
    kept = sorted(sums.items())[-LONGEST if step == DAY else -26 * 168 :]
    return [(time, round(value)) for time, value in kept]


def tuning():
    return {
        "Chicago L, daily": read("Chicago", "ridership", DAY, "date", scale=lambda v: v * 1000),
        "Victoria's electricity, hourly": read("vic_elec", "Demand", HOUR, "Time"),
        "Hyndsight's page views, daily": read("hyndsight", "value", DAY, start=("2014-04-30", DAY)),
        "Melbourne's pedestrians, daily": read("melb_walkers", "Count", DAY, "Date"),
    }


def set_aside():
    return {
        "New York's taxis, daily": read("nyc_taxi", "value", DAY, "timestamp"),
        "New York's taxis, hourly": read("nyc_taxi", "value", HOUR, "timestamp"),
        "US births, daily": read("BirthsSSA", "births", DAY, "date"),
        "England's electricity, hourly": read("taylor", "x", HOUR, start=("2000-06-05", 1800)),
        "Wikipedia's R page, daily": read("example_wp_log_R", "y", DAY, "ds", scale=math.exp),
        "Capital Bikeshare, daily": read("bike-sharing-daily", "cnt", DAY, "dteday"),
    }


def with_faults(series, seed):
    chance, weights = random.Random(seed), [1 - 3 * FAULT_RATE, *[FAULT_RATE] * 3]
    for time, value in series:
        fault = chance.choices(["clean", *FAULTS], weights)[0]
        fault = fault if time >= series[0][0] + WARM_UP else "warm-up"
        yield time, round(value * FAULTS.get(fault, 1)), fault


def z_scores(runs):
    first = 0
    for n, (time, value, _) in enumerate(runs):
        while runs[first][0] < time - 14 * DAY:
            first += 1
        window = [earlier for _, earlier, _ in runs[first:n]]
        mean = statistics.fmean(window or [0])
        variance = sum((one - mean) ** 2 for one in window) / max(1, len(window) - 1)
        yield len(window) > 1 and abs(value - mean) > 3 * math.sqrt(variance)


def score(site, series):
    """Counts by rule, fault and whether it was flagged. Ours is the report's, on a real journal."""
    copies = [list(with_faults(series, seed)) for seed in range(-(-RUNS // len(series)))]
    (site.home / "runs.json").write_text(json.dumps(copies))
    here = Path(__file__).parent
    script = str(here / "in_airflow" / "loads.py")
    site.run(sys.executable, script, PYTHONPATH=str(here.parent / "tests"))
    counts = Counter()
    for runs, flagged in zip(
        copies, json.loads((site.home / "flagged.json").read_text()), strict=True
    ):
        for rule, flags in (("ours", flagged), ("z", z_scores(runs))):
            was_flagged = False
            for (_, _, fault), flag in zip(runs, flags, strict=True):
                counts[rule, fault, flag] += 1
                counts[rule, "incident"] += fault == "clean" and flag and not was_flagged
                was_flagged = flag
    return counts


def line(name, counts):
    def share(rule, *faults):
        found = sum(counts[rule, fault, True] for fault in faults)
        return found / (found + sum(counts[rule, fault, False] for fault in faults))

    def errors(rule):
        return counts[rule, "clean", True] + sum(counts[rule, fault, False] for fault in FAULTS)

    cells = [
        f"{share(rule, 'empty'):.1%} | {share(rule, 'half', 'double'):.1%} | "
        f"{share(rule, 'clean'):.2%}"
        for rule in ("ours", "z")
    ]
    clean = counts["ours", "clean", True] + counts["ours", "clean", False]
    opened = counts["ours", "incident"] / clean
    cells[0] += f" ({opened:.2%})"
    print(f"| {name} | {' | '.join(cells)} | {errors('ours') / errors('z'):.2f} |", flush=True)


def accuracy(new_site):
    if missing := [path for path in FILES if not (FOLDER / Path(path).name).exists()]:
        print(f"Skipped. {FOLDER}/ lacks:")
        print("\n".join(f"  https://raw.githubusercontent.com/{path}" for path in missing))
        return
    print("| Series | Empty | Half, double | False alarms (incidents) | The same for z | Errors |")
    with new_site() as site:
        site.migrate()
        for title, group in (("Tuning", tuning), ("Set aside", set_aside)):
            total = Counter()
            for name, series in group().items():
                line(name, counts := score(site, series))
                total += counts
            line(f"**{title}, together**", total)
