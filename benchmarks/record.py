"""Save a benchmark's results in benchmarks/results/, from where the book reads them."""

import os
import platform
import re
import resource
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd

from trialwise.trials import write_csv

COLUMNS = ["job", "tool", "measure", "value", "unit", "ratio", "method"]


def record_results(name, rows):
    """Print and save rows of job, tool, measure, value, unit, ratio (or None) and method."""
    table = pd.DataFrame(rows, columns=COLUMNS).assign(hardware=describe_hardware())
    for column in ["value", "ratio"]:
        table[column] = table[column].astype(float).map(lambda x: float(f"{x:.3g}"))
    print(table[COLUMNS[:-1]].to_string(index=False))
    write_csv(table, Path(__file__).parent / "results" / f"{name}.csv", overwrite=True)


def get_peak_megabytes(usage=None):
    """The peak memory of this process, or of the child whose resource usage is given."""
    usage = usage or resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def measure_command(*arguments, **environment):
    """Wall seconds, CPU seconds and peak megabytes of one trialwise command."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "trialwise", *map(str, arguments)]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, env=os.environ | environment
    ) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, get_peak_megabytes(usage)


def describe_hardware():
    cpuinfo_path = Path("/proc/cpuinfo")
    match = (
        re.search(r"model name\s*: (.*)", cpuinfo_path.read_text())
        if cpuinfo_path.exists()
        else None
    )
    processor = match[1] if match else platform.processor()
    return f"{processor}, {os.cpu_count()} cores, {platform.system()}"
