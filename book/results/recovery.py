"""Simulate the seven-parameter diffusion model and the LBA, and fit each to its own data."""

import warnings

import numpy as np
import pandas as pd
from _storage import store_table

import trialwise
from trialwise.cache import get_study_path
from trialwise.diffusion import simulate_lba, simulate_wiener

SEED = 1
PARTICIPANTS = 10
DESIGNS = [
    {"family": "diffusion", "trials": 100},
    {"family": "diffusion", "trials": 1000},
    {"family": "lba", "trials": 400},
]
# Each data set draws its population values uniformly from these ranges.
COMMON = {"drift": (1, 3), "boundary": (1, 1.8), "ndt": (0.25, 0.4)}
RANGES = {
    "diffusion": COMMON
    | {"drift_sd": (0.4, 2), "start_range": (0.1, 0.6), "ndt_range": (0.05, 0.2)},
    "lba": COMMON | {"start_range": (0.3, 1), "urgency": (1.5, 3)},
}
BETWEEN_SD = {"drift": 0.4, "urgency": 0.3, "boundary": 0.15, "ndt": 0.1, "ndt_range": 0.2}


def simulate_trials(rng, family, trials):
    truth = {name: rng.uniform(*limits) for name, limits in RANGES[family].items()}
    participant = np.repeat(np.arange(PARTICIPANTS), trials)
    values = {}
    for name, value in truth.items():
        deviation = rng.normal(0, BETWEEN_SD.get(name, 0), PARTICIPANTS)[participant]
        values[name] = (
            value + deviation if name in ("drift", "urgency") else value * np.exp(deviation)
        )
    rt, upper = (simulate_lba if family == "lba" else simulate_wiener)(rng, **values, bias=0.5)
    return pd.DataFrame({"id": participant, "rt": rt, "correct": upper}), truth


def recover_parameters(rng, family, trials):
    data, truth = simulate_trials(rng, family, trials)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # each row keeps the diagnostics instead
        fit = trialwise.fit_diffusion(
            data, participant="id", rt="rt", response="correct", upper=True, family=family,
            **dict.fromkeys(truth, "1"), bias=0.5, correlated=False,
            contaminants=False, truncated=False,
            seed=int(rng.integers(2**31)), cores=1, progress=False,
        )  # fmt: skip
    diagnostics = {
        k: getattr(fit.diagnostics, k) for k in ("min_ess_bulk", "max_rhat", "divergences")
    }
    diagnostics["converged"] = not fit.diagnostics.problems
    estimates = fit.summary().droplevel("cell")
    return [
        {"parameter": k, **estimates.loc[k], "truth": x, **diagnostics} for k, x in truth.items()
    ]


if __name__ == "__main__":
    out = get_study_path("recovery")
    rows = trialwise.run_study(recover_parameters, DESIGNS, repetitions=10, seed=SEED, out=out)
    settings = {"designs": DESIGNS, "ranges": RANGES, "between_sd": BETWEEN_SD}
    store_table("recovery", rows, seed=SEED, settings=settings)
