"""Effective draws per CPU second on real data, beside brms and HSSM.

    python benchmarks/diffusion_peers.py [--rscript PATH] [--hssm-python PATH] [--seconds 60]
                                         [--cavanagh FILE]

Takes about eight minutes. brms and HSSM are too slow for whole fits, so each gets one short chain
and a head start: it begins at one of our posterior draws, takes its diagonal metric from the rest,
and is not charged for compiling or for tuning its step size. We are charged for everything but
compiling. A longer --seconds gives better estimates of the peers' ESS. --cavanagh adds a model
with a trial-level covariate, from HDDM's example file cavanagh_theta_nn.csv.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from diffusion_post import (
    MODEL,
    PLAIN,
    describe_chains,
    list_diagnostics,
    load_post_trials,
    measure_fit,
)
from record import record_results

from trialwise.diffusion import DiffusionFit
from trialwise.diffusion.draws import flatten_draws
from trialwise.diffusion.model import LINKS
from trialwise.sampling import SamplerWarning, sample

HERE = Path(__file__).resolve().parent
PEER_SETTINGS = {"truncated": False, "warmup": 300, "draws": 1000, "adapt_delta": 0.85}
MEASURE = "Least bulk ESS a CPU second"
TUNING, TUNING_DEPTH = 120, 4  # short trajectories are enough to find a step size
MIN_DRAWS_FOR_ESS = 100
HSSM_LAPSES = 0.05  # its default
BRMS_MEANS = {"b": slice(0, 4), "b_bs": slice(4, 6), "b_ndt": slice(6, 8), "b_bias": slice(8, 10)}
CAVANAGH = {"participant": "id", "rt": "rt", "response": "response", "upper": 1}
CAVANAGH |= {"drift": "0 + stim", "boundary": "theta"}
INSTALL_INSTRUCTIONS = {
    "brms": "Install R's brms and jsonlite (micromamba create -p DIR -c conda-forge r-brms "
    "r-jsonlite), and pass --rscript DIR/bin/Rscript.",
    "EMC2": 'Run install.packages("EMC2") in R.',
    "HSSM": "Run pip install hssm in a virtual environment of its own, on Python 3.12 or newer, "
    "and pass --hssm-python DIR/bin/python.",
}


class Chain(NamedTuple):
    tool: str
    seconds: float
    draws: np.ndarray  # iterations x population means and SDs
    statistics: np.ndarray  # iterations x (gradients, acceptance, diverged)


def is_available(peer: str, *command: str) -> bool:
    is_installed = (
        shutil.which(command[0]) and not subprocess.run(command, capture_output=True).returncode
    )
    if not is_installed:
        print(f"Skipping {peer}. {INSTALL_INSTRUCTIONS[peer]}", file=sys.stderr)
    return bool(is_installed)


def get_link_scale_draws(fit: DiffusionFit) -> dict[str, np.ndarray]:
    """Draws of the means, SDs and participant values."""
    sd, individual = (flatten_draws(fit.posterior[name]) for name in ("between_sd", "individual"))
    mean = flatten_draws(fit.posterior["population"])[:, : sd.shape[1]]
    return {"mean": mean, "sd": sd, "individual": individual}


def get_natural_scale_draws(fit: DiffusionFit) -> dict[str, np.ndarray]:
    """The same for the post's design, moved roughly to identity links."""
    linked = get_link_scale_draws(fit)
    mean, individual = linked["mean"].copy(), linked["individual"].copy()
    for parameter, columns in zip(fit.model.formulas, BRMS_MEANS.values(), strict=False):
        inverse = LINKS[fit.model.priors[parameter].link].inverse
        mean[:, columns] = inverse(mean[:, columns])
        individual[..., columns] = inverse(individual[..., columns])
    sd = linked["sd"] * individual.std(axis=1) / linked["individual"].std(axis=1)
    return {"mean": mean, "sd": sd, "individual": individual}


def build_brms_start_and_metric(fit: DiffusionFit) -> tuple[dict, np.ndarray]:
    """One of our draws as brms's parameters, and their variances on Stan's unconstrained scale."""
    reference, cholesky = (
        get_natural_scale_draws(fit),
        np.linalg.cholesky(flatten_draws(fit.posterior["correlation"])),
    )
    mean, sd = reference["mean"], reference["sd"]
    z = np.linalg.solve(sd[..., None] * cholesky, (reference["individual"] - mean[:, None]).mT)
    row, column = np.tril_indices(cholesky.shape[-1], -1)
    remaining = 1 - np.cumsum(cholesky**2, axis=-1) + cholesky**2
    partial = cholesky[:, row, column] / np.sqrt(remaining[:, row, column])
    unconstrained = np.hstack([mean, np.log(sd), z.mT.reshape(len(z), -1), np.arctanh(partial)])
    start = {name: mean[0, columns] for name, columns in BRMS_MEANS.items()}
    return start | {"sd_1": sd[0], "z_1": z[0], "L_1": cholesky[0]}, unconstrained.var(axis=0)


def run_brms(rscript: str, directory: Path, fit: DiffusionFit, seconds: float) -> Chain:
    version = subprocess.check_output(
        [rscript, HERE / "diffusion_brms.R"], cwd=directory, text=True
    )
    data = json.loads((directory / "brms.json").read_text())
    point, metric = build_brms_start_and_metric(fit)

    def advance_chain(seed: int, **options: object) -> dict[str, float]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", SamplerWarning)  # divergences are recorded instead
            result = sample(
                directory / "brms.stan", data, seed=seed, chains=1, draws=1, inits=point,
                inv_metric=metric, **options,
            )  # fmt: skip
        point.update({name: result["posterior"][name].to_numpy()[0, 0] for name in point})
        statistics = result["sample_stats"]
        return {name: x.item() for name, x in statistics.data_vars.items()} | statistics.attrs

    keep_metric = {"adapt_init_phase": 0, "adapt_metric_window": 0, "adapt_step_size": TUNING}
    tuned = advance_chain(
        0, warmup=TUNING, max_treedepth=TUNING_DEPTH, step_size=0.01, **keep_metric
    )
    draws, statistics, elapsed_seconds = [], [], 0.0
    # One iteration a call, so that the chain can stop when its time is up.
    while elapsed_seconds < seconds:
        latest = advance_chain(
            1 + len(draws), warmup=0, adapt_engaged=False, step_size=tuned["step_size"]
        )
        elapsed_seconds += latest["cpu_seconds"]
        draws.append(np.concatenate([point[name] for name in [*BRMS_MEANS, "sd_1"]]))
        statistics.append([latest[key] for key in ("n_steps", "acceptance_rate", "diverging")])
    return Chain(f"brms {version}", elapsed_seconds, np.array(draws), np.array(statistics))


def run_hssm(python: str, directory: Path, fit: DiffusionFit, model: str, seconds: float) -> Chain:
    np.savez(
        directory / "reference.npz",
        **(get_natural_scale_draws if model == "post" else get_link_scale_draws)(fit),
    )
    settings = [model, HSSM_LAPSES * fit.model.has_contaminants, TUNING, TUNING_DEPTH, seconds]
    command = [python, HERE / "diffusion_hssm.py", *map(str, settings)]
    subprocess.run(command, cwd=directory, check=True)
    with np.load(directory / "hssm.npz") as run:
        return Chain(str(run["tool"]), float(run["seconds"]), run["draws"], run["statistics"])


def build_peer_rows(job: str, chain: Chain, reference_speed: float, model: str) -> list[tuple]:
    count = len(chain.draws)
    gradients, acceptance, diverged = chain.statistics.sum(axis=0)
    run = (
        f"{model}; one chain of {count} iterations, started in the posterior with a tuned metric, "
        f"warm-up not charged; {gradients / count:.0f} gradients an iteration at "
        f"{1000 * chain.seconds / gradients:.1f} ms each, acceptance {acceptance / count:.2f}, "
        f"{diverged:.0f} divergences"
    )
    max_speed = count / chain.seconds
    method = (
        f"{run}. Every iteration is credited as one effective draw, so the ratio (trialwise's to "
        "this) is a lower bound"
    )
    rows = [
        (
            job,
            chain.tool,
            f"{MEASURE}, at most",
            max_speed,
            "/s",
            reference_speed / max_speed,
            method,
        )
    ]
    if count >= MIN_DRAWS_FOR_ESS:
        ess = min(float(array_stats.ess(draws[None])) for draws in chain.draws.T)
        method = (
            f"The same chain's estimated ESS of {ess:.0f}. From so few draws, the least of "
            f"{chain.draws.shape[1]} estimates may be off by a factor of two or more"
        )
        speed = ess / chain.seconds
        rows.append(
            (
                job,
                f"{chain.tool} as estimated",
                MEASURE,
                speed,
                "/s",
                reference_speed / speed,
                method,
            )
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rscript", default="Rscript", help="an Rscript that has brms")
    parser.add_argument("--hssm-python", default=sys.executable, help="a Python that has HSSM")
    parser.add_argument("--seconds", type=float, default=60, help="of sampling, for each peer")
    parser.add_argument("--cavanagh", help="the path of cavanagh_theta_nn.csv")
    options = parser.parse_args()
    # The peers run in another directory.
    rscript, python = (
        str(Path(shutil.which(name) or name).absolute())
        for name in (options.rscript, options.hssm_python)
    )
    has_brms = is_available("brms", rscript, "-e", "library(brms); library(jsonlite)")
    has_hssm = is_available("HSSM", python, "-c", "import hssm")

    post, rows = load_post_trials(), []
    post["cell"] = post["frequency"].astype(str) + "_" + post["condition"].astype(str)
    jobs = {
        "The post's diffusion model": ("post", post, MODEL | PLAIN),
        "The post's design with contaminants": ("post", post, MODEL),
    }
    if options.cavanagh:
        trials = pd.read_csv(options.cavanagh).rename(columns={"subj_idx": "id"})
        job = "Diffusion model with a trial-level covariate (data of Cavanagh et al., 2011)"
        jobs[job] = ("cavanagh", trials, CAVANAGH)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for job, (design, trials, settings) in jobs.items():
            upper = (trials["response"] == settings["upper"]).astype(int)
            trials.assign(upper=upper).to_csv(directory / "trials.csv", index=False)
            fit, megabytes = measure_fit(trials, **settings, **PEER_SETTINGS)
            reference_speed = fit.diagnostics.min_ess_bulk / fit.record["cpu_seconds"]
            first_new_row = len(rows)
            rows.append((job, "trialwise", MEASURE, reference_speed, "/s", 1, describe_chains(fit)))
            cost = [("CPU time", fit.record["cpu_seconds"], "s"), ("Peak memory", megabytes, "MB")]
            rows += [
                (job, "trialwise", *x, None, describe_chains(fit))
                for x in cost + list_diagnostics(fit)
            ]
            if has_brms and not fit.model.has_contaminants:
                chain = run_brms(rscript, directory, fit, options.seconds)
                rows += build_peer_rows(
                    job, chain, reference_speed, "brms's Stan program, run by CmdStan"
                )
            if has_hssm:
                lapses = "its default 5% lapses" if fit.model.has_contaminants else "no lapses"
                priors = "the post's" if design == "post" else "our default"
                model = f"Uncorrelated effects, {priors} priors and {lapses}, by PyMC's NUTS"
                chain = run_hssm(python, directory, fit, design, options.seconds)
                rows += build_peer_rows(job, chain, reference_speed, model)
            print(*rows[first_new_row:], sep="\n", file=sys.stderr)
    record_results("diffusion_peers", rows)


if __name__ == "__main__":
    main()
