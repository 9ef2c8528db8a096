"""Time default fits, each until its checks pass, and two of them beside EMC2.

    python benchmarks/diffusion_trusted.py [JOB ...]

All jobs take about two hours on one core, half of it for EMC2, which runs if R has it. The figures
of jobs that are not named are kept. Each CPU time is also given as a multiple of the stored time of
the job "default", so measure that first.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from diffusion_peers import MEASURE, is_available
from diffusion_post import (
    MODEL,
    PLAIN,
    describe_chains,
    list_diagnostics,
    load_post_trials,
    measure_fit,
)
from diffusion_scale import build_jobs as build_large_jobs
from record import record_results

import trialwise
from trialwise.diffusion import bayes_factor, simulate_wiener
from trialwise.sampling.algorithms import get_child_cpu_seconds
from trialwise.trials import write_csv

RANGES = {"drift_sd": "1", "ndt_range": "1"}
WORDS = {"participant": "id", "rt": "rt", "response": "key", "upper": "word", "item": "item"}
WORDS |= {"stimulus": "stimulus", "drift": "stimulus * frequency"}
DEADLINE = {"participant": "id", "rt": "rt", "response": "key", "upper": "right", "deadline": 1.5}
DEADLINE |= {"stimulus": "side", "drift": "group * task", "boundary": "group * task"}


def simulate_deadline_trials() -> pd.DataFrame:
    """Two groups of 12 with 200 trials each. 2% are guesses, and 1% are lapses."""
    rng = np.random.default_rng(1)
    participant, task, side, _ = np.indices((24, 2, 2, 50)).reshape(4, -1)
    group, size = participant % 2, len(participant)
    effects = rng.normal(0, [0.4, 0.25, 0.15, 0.12, 0.1], (24, 5))[participant].T
    drift = 2 - 0.3 * group + effects[0] + (task - 0.5) * (effects[1] - 0.6 - 0.2 * group)
    boundary, ndt = np.exp([0.45 + 0.1 * group + effects[2], -1.1 + effects[3]])
    rt, upper = simulate_wiener(rng, (2 * side - 1) * drift, boundary, ndt, 0.5 + effects[4] / 4)
    is_guess = rng.random(size) < 0.02
    rt = np.where(is_guess, rng.uniform(0.1, 1.5, size), rt).round(3)
    upper = np.where(is_guess, rng.random(size) < 0.5, upper)
    is_answered = (rt < DEADLINE["deadline"]) & (rng.random(size) > 0.01)
    keys = np.array(["left", "right"])
    design = {"id": participant, "group": group, "task": task, "side": keys[side]}
    responses = pd.DataFrame({"rt": rt, "key": keys[upper.astype(int)]})[is_answered]
    return pd.DataFrame(design).join(responses)


def load_lexical_decisions() -> pd.DataFrame:
    trials = trialwise.example_data("fhch2010").query("task == 'lexdec'")
    is_word_response = trials["correct"] == (trials["stimulus"] == "word")
    return trials.assign(key=is_word_response.map({True: "word", False: "nonword"}))


JOBS = {
    "default": ("The post's design with the defaults", load_post_trials, MODEL),
    "post": ("The post's model, truncated", load_post_trials, MODEL | PLAIN | {"draws": 1000}),
    "deadline": (
        "24 participants with a deadline, stimulus coding, group × task and two tests",
        simulate_deadline_trials,
        DEADLINE,
    ),
    "lba": ("The post's design with the LBA", load_post_trials, MODEL | {"family": "lba"}),
    "ranges": ("The post's design with drift_sd and ndt_range", load_post_trials, MODEL | RANGES),
    "seven": (
        "The post's design with seven parameters",
        load_post_trials,
        MODEL | RANGES | {"start_range": "1"},
    ),
    **{
        f"participants_{seed}": (
            f"200 participants and 32,000 trials, seed {seed}",
            lambda: build_large_jobs()["from 200 participants"][0],
            MODEL | {"seed": seed},
        )
        for seed in range(1, 6)
    },
    "items": ("Lexical decisions with 600 crossed items", load_lexical_decisions, WORDS),
}
TESTS = {"deadline": [("drift", "task"), ("drift", "group:task")]}
EMC2_JOBS, EMC2_DRAW_COUNT = {"default": "diffusion", "lba": "lba"}, 500


def run_emc2(family: str) -> str:
    """Return the output of diffusion_emc2.R."""
    trials = load_post_trials()
    trials["upper"] = (trials["response"] == MODEL["upper"]).astype(int)
    command = ["Rscript", Path(__file__).resolve().with_name("diffusion_emc2.R"), family]
    with tempfile.TemporaryDirectory() as directory:
        trials.to_csv(Path(directory) / "trials.csv", index=False)
        return subprocess.check_output([*command, str(EMC2_DRAW_COUNT)], cwd=directory, text=True)


def measure_emc2(name: str, reference_speed: float) -> list[tuple]:
    version, draw_count, ess, seconds = run_emc2(EMC2_JOBS[name]).split()[-4:]
    speed = float(ess) / float(seconds)
    figures = [
        (MEASURE, speed, "/s", reference_speed / speed),
        ("CPU time", seconds, "s", None),
        ("Least bulk ESS", ess, "", None),
    ]
    method = (
        f"3 chains of {draw_count} draws, with warm-up charged. It has its own links and priors, "
        "and no contaminants or truncation"
    )
    return [(JOBS[name][0], f"EMC2 {version}", *figure, method) for figure in figures]


def measure_job(name: str, stored: pd.DataFrame) -> list[tuple]:
    job, trials, options = JOBS[name]
    fit, megabytes = measure_fit(trials(), **options)
    print(fit, file=sys.stderr)
    seconds = fit.record["cpu_seconds"]
    start_seconds = time.process_time() + get_child_cpu_seconds()
    for parameter, term in TESTS.get(name, []):
        print(bayes_factor(fit, parameter, term), file=sys.stderr)
    total_seconds = seconds + time.process_time() + get_child_cpu_seconds() - start_seconds
    default = stored[(stored["job"] == JOBS["default"][0]) & (stored["measure"] == "CPU time")]
    default_seconds = total_seconds if name == "default" else default["value"].item()
    speed = fit.diagnostics.min_ess_bulk / seconds
    figures = [
        ("CPU time", total_seconds, "s"),
        ("Multiple of the default fit's CPU time", total_seconds / default_seconds, ""),
        ("Restarts", fit.record["attempts"] - 1, ""),
        ("Step size reductions", fit.record["step_size_reductions"], ""),
        ("Peak memory", megabytes, "MB"),
        *list_diagnostics(fit),
    ]
    method = " ".join([f"{describe_chains(fit)}.", *fit.diagnostics.problems]).removesuffix(".")
    rows = [(job, "trialwise", *figure, None, method) for figure in figures]
    rows.append((job, "trialwise", MEASURE, speed, "/s", 1, method))
    if name in EMC2_JOBS and is_available("EMC2", "Rscript", "-e", "library(EMC2)"):
        rows += measure_emc2(name, speed)
    return rows


if __name__ == "__main__":
    results_path = Path(__file__).parent / "results" / "diffusion_trusted.csv"
    for name in sys.argv[1:] or JOBS:
        stored = pd.read_csv(results_path)
        record_results("diffusion_trusted", measure_job(name, stored))
        measured = pd.read_csv(results_path)
        # The other jobs keep the hardware on which they were measured.
        other_jobs = stored[~stored["job"].isin(measured["job"])]
        write_csv(pd.concat([other_jobs, measured]), results_path, overwrite=True)
