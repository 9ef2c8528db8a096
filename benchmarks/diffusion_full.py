"""Time the seven-parameter likelihood beside Stan's own: python benchmarks/diffusion_full.py

Takes about a minute. With R and its rtdists package, the densities are compared with those too.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from diffusion_post import load_post_trials
from record import record_results

from trialwise.diffusion import wiener_log_density
from trialwise.diffusion.inference.stan_data import build_quadrature_tables
from trialwise.sampling import activate_cmdstan, compile_model, sample
from trialwise.sampling.algorithms import get_child_cpu_seconds

PROGRAM = Path(__file__).with_suffix(".stan")
BASELINE, TRIALWISE, STAN_BUILTIN = range(3)
TOOLS = {TRIALWISE: "trialwise", STAN_BUILTIN: "Stan's wiener_lpdf"}
GRADIENT_COUNTS = {BASELINE: 10, TRIALWISE: 10, STAN_BUILTIN: 1}
# One built-in gradient takes minutes. Its cost is a sum over trials, so a subset is timed.
TRIAL_STRIDES = {TRIALWISE: 1, STAN_BUILTIN: 10}
PARAMETERS = ["drift", "boundary", "ndt", "bias", "drift_sd", "start_range", "ndt_range"]
PARAMETER_DESCRIPTION = (
    "drift ±3.5, boundary 1.7 or 0.95, non-decision time 0.25, bias 0.47, drift SD 1.1, "
    "start range 0.45 and non-decision range 0.15"
)
RTDISTS_TRIAL_COUNT = 5  # trials given to rtdists, which is slow at high precision


def build_trials() -> pd.DataFrame:
    trials = load_post_trials().sort_values(["id", "condition", "frequency", "response"])
    return trials.assign(
        cell=lambda t: t.groupby(["id", "condition", "frequency", "response"]).ngroup(),
        upper=lambda t: t["response"] == "nonword",
        drift=lambda t: np.where(t["frequency"] == "nw_high", 3.5, -3.5),
        boundary=lambda t: np.where(t["condition"] == "accuracy", 1.7, 0.95),
        ndt=0.25,
        bias=0.47,
        drift_sd=1.1,
        start_range=0.45,
        ndt_range=0.15,
    )


def build_stan_inputs(trials: pd.DataFrame, tool: int, differentiate: bool) -> tuple[dict, dict]:
    trials = trials.reset_index(drop=True)
    cells, tables = trials.drop_duplicates("cell"), build_quadrature_tables()
    data = {
        "tool": tool,
        "differentiate": int(differentiate),
        "C": len(cells),
        "T": len(trials),
        "cell_start": np.append(cells.index, len(trials)) + 1,
        "upper_response": cells["upper"].astype(int),
        "rt": trials["rt"],
    }
    return data | tables, {"theta": cells[PARAMETERS].to_numpy()}


def measure_gradient_seconds(trials: pd.DataFrame, tool: int) -> float:
    """Measure the CPU time to start the program, read the data and evaluate one gradient."""
    model, (data, values) = (
        compile_model(PROGRAM),
        build_stan_inputs(trials, tool, differentiate=True),
    )
    with activate_cmdstan():
        start = get_child_cpu_seconds()
        for _ in range(GRADIENT_COUNTS[tool]):
            model.log_prob(values, data)
        return (get_child_cpu_seconds() - start) / GRADIENT_COUNTS[tool]


def compute_stan_log_densities(trials: pd.DataFrame, tool: int) -> np.ndarray:
    data, values = build_stan_inputs(trials, tool, differentiate=False)
    single_draw = {
        "chains": 1,
        "warmup": 0,
        "draws": 1,
        "fixed_param": True,
        "adapt_engaged": False,
    }
    result = sample(PROGRAM, data, seed=1, inits=values, **single_draw)
    return result["posterior"]["log_density"].to_numpy()[0, 0]


def compute_rtdists_log_densities(trials: pd.DataFrame) -> np.ndarray | None:
    if shutil.which("Rscript"):
        script = Path(__file__).with_suffix(".R")
        table = trials.assign(upper=trials["upper"].astype(int)).to_csv()
        process = subprocess.run(
            ["Rscript", script], input=table, stdout=subprocess.PIPE, text=True
        )
        if process.returncode == 0:
            return np.array(process.stdout.split(), float)
    print("Skipping rtdists. Install R, then install.packages('rtdists').", file=sys.stderr)
    return None


def main() -> None:
    trials = build_trials()
    job, rows = f"Seven-parameter likelihood of {len(trials):,} trials", []
    seconds = {}
    for tool, name in TOOLS.items():
        subset = trials.iloc[:: TRIAL_STRIDES[tool]]
        gradient_seconds = measure_gradient_seconds(subset, tool) - measure_gradient_seconds(
            subset, BASELINE
        )
        seconds[tool] = gradient_seconds * len(trials) / len(subset)
        scope = "all the post's trials, uncompressed"
        if len(subset) < len(trials):
            scope = f"every {TRIAL_STRIDES[tool]}th trial at default precision, scaled to all"
        method = (
            f"{GRADIENT_COUNTS[tool]} × one gradient in a new process, less its start-up; {scope}; "
            f"{PARAMETER_DESCRIPTION}; the ratio is to trialwise"
        )
        ratio = seconds[tool] / seconds[TRIALWISE]
        rows.append((job, name, "CPU time a gradient", 1000 * seconds[tool], "ms", ratio, method))

    trials = trials.drop_duplicates(["rt", "upper", *PARAMETERS])
    densities = {tool: compute_stan_log_densities(trials, tool) for tool in TOOLS}
    differences = np.abs(densities[TRIALWISE] - densities[STAN_BUILTIN])
    inaccurate_count = (differences > 0.001).sum()
    method = f"Over all {len(trials):,} distinct trials; {inaccurate_count} differ by over 0.001"
    measure = "Largest difference from Stan's log density"
    rows.append((job, TOOLS[TRIALWISE], measure, differences.max(), "", None, method))

    high_precision = wiener_log_density(**trials[["rt", "upper", *PARAMETERS]], nodes=48)
    references = [
        ("48-point rules", slice(None), high_precision, "Over all trials, against the Python code")
    ]
    worst_indices = np.argsort(differences)[-RTDISTS_TRIAL_COUNT:]
    rtdists_densities = compute_rtdists_log_densities(trials.iloc[worst_indices])
    if rtdists_densities is not None:
        method = (
            f"The {RTDISTS_TRIAL_COUNT} trials where trialwise and Stan differ most; precision 7"
        )
        references.append(("rtdists", worst_indices, rtdists_densities, method))
    for reference, indices, expected, method in references:
        for tool, name in TOOLS.items():
            error = np.abs(densities[tool][indices] - expected).max()
            measure = f"Largest difference in log density from {reference}"
            rows.append((job, name, measure, error, "", None, method))
    record_results("diffusion_full", rows)


if __name__ == "__main__":
    main()
