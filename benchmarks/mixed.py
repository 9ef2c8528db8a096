"""Time mixed models beside other packages and an earlier release, and on large files.

    python benchmarks/mixed.py [--release CHECKOUT] [--peer-python PYTHON]

It takes about twenty minutes. CHECKOUT is a working copy of version 0.2.0, PYTHON is one that has
mixedlm and gpboost, and R needs lmerTest and glmmTMB. A peer that fails is skipped.
"""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from mixed_jobs import ERRORS, FACTORS, TIMES, load_words
from record import measure_command, record_results

DIRECTORY = Path(__file__).parent
LINEAR = "Mixed model of fhch2010, 15 terms and 600 items"
LOGISTIC = "Logistic model of fhch2010, 3 terms and 600 items"
#: By name in mixed_jobs.py: the job's title, and what is timed.
JOBS = {
    "anova": (f"{LINEAR}: estimates and p-values", "fit_mixed(...).anova() on one core"),
    "terms": (f"{LINEAR}: with every Bayes factor", "fit_mixed(...).terms.table on one core"),
    "simple": (f"{LINEAR}: four simple effects", "fit_mixed(...).simple(...).table on one core"),
    "logistic_anova": (f"{LOGISTIC}: estimates and p-values", "fit_mixed(...).anova() on one core"),
    "logistic_terms": (
        f"{LOGISTIC}: with every Bayes factor",
        "fit_mixed(...).terms.table on one core",
    ),
    "factorial": (
        "Mixed model, 3 × 4 within 400 participants, 5% of trials dropped",
        "fit_mixed(...).anova() on one core",
    ),
    "megastudy": (
        "Mixed model, 500 participants × 5,000 items, 200,000 trials",
        "The fit and its whole printout on one core",
    ),
    "t_tests": ("Twenty paired t-tests on 12,000 trials", "ttest(...).to_dict() on one core"),
    "group_t_tests": (
        "Twenty t-tests of two groups on 12,000 trials",
        "ttest(...).to_dict() on one core",
    ),
    "large_t_tests": (
        "Five t-tests of two groups on a million trials",
        "ttest(...).to_dict() on one core",
    ),
}
PEER_METHODS = {
    "lmerTest": "Uncorrelated slopes and one residual variance: the fit and its F tests",
    "glmer": "Uncorrelated slopes: the fit and its z tests",
    "glmmTMB": "Uncorrelated slopes and one residual variance: the fit and its z tests",
    "mixedlm": "Uncorrelated slopes and one residual variance: a point fit, with no tests",
    "gpboost": "Uncorrelated slopes and one residual variance: a point fit, with no tests",
}
RELEASE = "trialwise 0.2.0"
RELEASE_METHOD = "The same call, with that version's simpler model"


def measure_seconds(command, **environment):
    """The CPU seconds that a command prints last, or None if it fails."""
    try:
        output = subprocess.check_output(command, env=os.environ | environment)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"Skipped: {error}", file=sys.stderr)
        return None
    return float(output.split()[-1])


def build_peer_model(trials, y, factors, item_term):
    """A numeric column for each term, and the formula with a random slope for each."""
    codes = {name: pd.factorize(trials[name], sort=True)[0] - 0.5 for name in factors}
    terms = [x for size in range(1, len(factors) + 1) for x in combinations(factors, size)]
    table = pd.DataFrame({"_".join(x): np.prod([codes[k] for k in x], axis=0) for x in terms})
    slopes = " + ".join(name for name in table if "task" not in name)
    formula = f"y ~ {' + '.join(table)} + ({slopes} || id) + ({item_term} item)"
    units = {name: pd.factorize(trials[name])[0] for name in ("id", "item")}
    return table.assign(y=np.asarray(y, float), **units), formula


def time_peers(peers, model, path, python):
    table, formula = model
    table.to_csv(path, index=False)
    seconds = {}
    for peer in peers:
        in_python = peer in ("mixedlm", "gpboost")
        script = (
            [python, DIRECTORY / "mixed_peers.py"]
            if in_python
            else ["Rscript", DIRECTORY / "mixed_peers.R"]
        )
        seconds[peer] = measure_seconds([*script, peer, path, formula])
    return seconds


def time_jobs(options, path):
    trials = load_words()
    correct, lexdec = trials.query(TIMES["where"]), trials.query(ERRORS["where"])
    linear = build_peer_model(correct, np.log(correct["rt"]), FACTORS, "task ||")
    logistic = build_peer_model(lexdec, lexdec["correct"], ["stimulus", "frequency"], "1 |")
    linear_peers = time_peers(
        ["lmerTest", "glmmTMB", "mixedlm", "gpboost"], linear, path, options.peer_python
    )
    logistic_peers = time_peers(["glmer", "glmmTMB"], logistic, path, options.peer_python)
    peers = dict.fromkeys(["anova", "terms"], linear_peers)
    peers |= dict.fromkeys(["logistic_anova", "logistic_terms"], logistic_peers)
    for name, (title, method) in JOBS.items():
        command = [sys.executable, DIRECTORY / "mixed_jobs.py", name]
        trialwise_seconds = measure_seconds(command)
        yield title, "trialwise", "CPU time", trialwise_seconds, "s", 1, method
        others = [(peer, x, PEER_METHODS[peer]) for peer, x in peers.get(name, {}).items()]
        if options.release:
            seconds = measure_seconds(command, PYTHONPATH=str(options.release / "src"))
            others.append((RELEASE, seconds, RELEASE_METHOD))
        for tool, seconds, description in others:
            if seconds:
                yield (
                    title,
                    tool,
                    "CPU time",
                    seconds,
                    "s",
                    seconds / trialwise_seconds,
                    description,
                )


def time_large_file(participant_count, path, release):
    rng, trial = np.random.default_rng(1), np.arange(1_000_000)
    participant, cue = trial % participant_count, trial // participant_count % 2
    effects = rng.normal(0, [80, 20], (participant_count, 2))[participant]
    y = 900 + effects[:, 0] + cue * (10 + effects[:, 1]) + rng.normal(0, 120, len(trial))
    table = pd.DataFrame({"id": participant, "group": participant % 2, "cue": cue, "y": y.round(1)})
    table.to_csv(path, index=False)
    model = ["--participant", "id", "--value", "y", "--formula", "group * cue"]
    environments = [{}, {"PYTHONPATH": str(release / "src")}] if release else [{}]
    runs = [[measure_command("mixed", path, *model, **x) for x in environments] for _ in range(3)]
    medians = np.median(runs, axis=0)
    _, seconds, megabytes = medians[0]
    job = f"Mixed model, group × cue, a million trials from {participant_count:,} participants"
    method = (
        "trialwise mixed on a CSV file, from start-up to the printed Bayes factors; median of 3"
    )
    yield job, "trialwise", "CPU time", seconds, "s", 1 if release else None, method
    yield job, "trialwise", "Peak memory", megabytes, "MB", None, method
    if release:
        release_seconds = medians[1, 1]
        ratio = release_seconds / seconds
        yield job, RELEASE, "CPU time", release_seconds, "s", ratio, RELEASE_METHOD


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--release", type=Path)
    parser.add_argument("--peer-python", default=sys.executable)
    options = parser.parse_args()
    for checkout in filter(None, [Path(__file__).parents[1], options.release]):
        compileall.compile_dir(checkout / "src", quiet=1)  # as an installation does
    os.environ |= dict.fromkeys(
        ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"], "1"
    )
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "trials.csv")
        rows = list(time_jobs(options, path))
        for participant_count in (1_000, 10_000, 100_000):
            rows += time_large_file(participant_count, path, options.release)
    record_results("mixed", rows)


if __name__ == "__main__":
    main()
