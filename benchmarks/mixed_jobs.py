"""The timed jobs of mixed.py. `python benchmarks/mixed_jobs.py NAME` prints one's CPU seconds.

They use only documented calls, so that an earlier release can run them too.
"""

import sys
import time

import numpy as np
import pandas as pd

from trialwise import example_data, fit_mixed, ttest

FACTORS = ["task", "stimulus", "density", "frequency"]
WORDS = {"participant": "id", "item": "item"}
TIMES = {"value": "rt", "log": True, "where": "correct", "formula": " * ".join(FACTORS)}
ERRORS = {"value": "correct", "binary": True, "where": "task == 'lexdec'"}
ERRORS |= {"formula": "stimulus * frequency"}
SIMULATED = {"participant": "id", "value": "y"}


def load_words():
    return example_data("fhch2010")


def simulate_factorial():
    """400 participants in a 3 × 4 design, with a twentieth of 20 trials a cell dropped."""
    rng = np.random.default_rng(1)
    participant, a, b, _ = np.indices((400, 3, 4, 20)).reshape(4, -1)
    y = 600 + 5 * a + rng.normal(0, 80, 400)[participant] + rng.normal(0, 120, len(a))
    y += rng.normal(0, 15, (400, 3, 4))[participant, a, b]
    labels = {"a": np.array([*"pqr"])[a], "b": np.array([*"wxyz"])[b]}
    return pd.DataFrame({"id": participant, **labels, "y": y}).sample(frac=0.95, random_state=1)


def simulate_megastudy():
    """500 participants who each see 400 of 5,000 items, half of which are in each condition."""
    rng = np.random.default_rng(1)
    participant = np.arange(500).repeat(400)
    item = np.concatenate([rng.choice(5000, 400, replace=False) for _ in range(500)])
    effects = rng.normal(0, [80, 20], (500, 2))[participant]
    y = 900 + effects[:, 0] + item % 2 * (10 + effects[:, 1]) + rng.normal(0, 40, 5000)[item]
    y += rng.normal(0, 120, len(y))
    return pd.DataFrame({"id": participant, "item": item, "a": item % 2, "y": y})


def simulate_paired():
    rng = np.random.default_rng(1)
    participant, cue = np.arange(12_000) // 300, rng.integers(0, 2, 12_000)
    effects = rng.normal(0, [80, 20], (40, 2))[participant]
    y = 900 + effects[:, 0] + cue * (10 + effects[:, 1]) + rng.normal(0, 120, len(cue))
    return pd.DataFrame({"id": participant, "cue": cue, "y": y})


def simulate_groups(participant_count, trial_count):
    rng, participant = np.random.default_rng(1), np.arange(participant_count).repeat(trial_count)
    y = rng.normal(900, 80, participant_count)[participant] + rng.normal(0, 120, len(participant))
    return pd.DataFrame({"id": participant, "group": participant % 2, "y": y})


JOBS = {
    "anova": (load_words, lambda x: fit_mixed(x, **WORDS, **TIMES).anova()),
    "terms": (load_words, lambda x: fit_mixed(x, **WORDS, **TIMES).terms.table),
    "simple": (
        load_words,
        lambda x: fit_mixed(x, **WORDS, **TIMES).simple("frequency", ["task", "stimulus"]).table,
    ),
    "logistic_anova": (load_words, lambda x: fit_mixed(x, **WORDS, **ERRORS).anova()),
    "logistic_terms": (load_words, lambda x: fit_mixed(x, **WORDS, **ERRORS).terms.table),
    "factorial": (simulate_factorial, lambda x: fit_mixed(x, **SIMULATED, formula="a * b").anova()),
    "megastudy": (
        simulate_megastudy,
        lambda x: str(fit_mixed(x, **SIMULATED, item="item", formula="a")),
    ),
    "t_tests": (
        simulate_paired,
        lambda x: [ttest(x, **SIMULATED, within="cue").to_dict() for _ in range(20)],
    ),
    "group_t_tests": (
        lambda: simulate_groups(40, 300),
        lambda x: [ttest(x, **SIMULATED, between="group").to_dict() for _ in range(20)],
    ),
    "large_t_tests": (
        lambda: simulate_groups(1000, 1000),
        lambda x: [ttest(x, **SIMULATED, between="group").to_dict() for _ in range(5)],
    ),
}


def time_job(name):
    load_data, run = JOBS[name]
    data = load_data()
    fit_mixed(simulate_paired(), **SIMULATED, formula="cue").anova()  # imports are not timed
    start = time.process_time()
    run(data)
    return time.process_time() - start


if __name__ == "__main__":
    print(time_job(sys.argv[1]))
