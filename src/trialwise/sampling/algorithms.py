"""Run Stan's sampler or one of its variational approximations, and label the draws for ArviZ.

ADVI is the method of Kucukelbir et al. (2017, Journal of Machine Learning Research, 18), and
Pathfinder that of Zhang et al. (2022, Journal of Machine Learning Research, 23).
"""

import os
import re
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from trialwise.sampling.compilation import compile_model
from trialwise.sampling.installation import StanError, activate_cmdstan
from trialwise.sampling.temporary_directory import create_run_directory

if TYPE_CHECKING:
    import xarray as xr

APPROXIMATIONS = ("advi", "advi_full_rank", "pathfinder")
FLOAT64_DIGITS = 17  # significant digits that identify any 64-bit float
# Stan stops ADVI at a small relative change in the ELBO. The ELBO contains an arbitrary constant,
# so with thousands of trials ADVI stops far too early. These options fix the number of iterations.
ADVI_OPTIONS: dict[str, Any] = {
    "iter": 10_000,
    "eval_elbo": 10_000,
    "eta": 0.05,
    "adapt_engaged": False,
    "require_converged": False,
}
SAMPLER_STATISTICS = {  # Stan's name: ArviZ's name and type
    "lp__": ("lp", float),
    "accept_stat__": ("acceptance_rate", float),
    "stepsize__": ("step_size", float),
    "treedepth__": ("tree_depth", int),
    "n_leapfrog__": ("n_steps", int),
    "divergent__": ("diverging", bool),
    "energy__": ("energy", float),
}


class SamplerWarning(UserWarning):
    """Stan reported a problem that may make its draws unreliable."""


class Draws(dict[str, "xr.Dataset"]):
    """The output of a Stan run: two xarray datasets, available by key or as attributes.

    Attributes
    ----------
    posterior : xarray.Dataset
        The program's variables, as in ``arviz.rhat(draws.posterior)``.
    sample_stats : xarray.Dataset
        The algorithm's statistics for each draw, under ArviZ's names.
    unconstrained, gradient : ndarray or None
        With ``save_diagnostics=True``, the unconstrained parameters and the log density's gradient
        with respect to them, each as chains x draws x parameters.

    Examples
    --------
    >>> import xarray as xr
    >>> from trialwise.sampling import Draws
    >>> draws = Draws(posterior=xr.Dataset({"mu": (["chain", "draw"], [[1.0, 3.0]])}))
    >>> draws.posterior["mu"].mean().item()
    2.0
    """

    unconstrained: np.ndarray | None = None
    gradient: np.ndarray | None = None

    posterior = property(lambda self: self["posterior"])
    sample_stats = property(lambda self: self["sample_stats"])


def sample(
    program: str | Path,
    data: Mapping[str, Any],
    *,
    seed: int,
    chains: int = 4,
    warmup: int = 1000,
    draws: int = 1000,
    progress: bool = False,
    cores: int | None = None,
    generated_quantities_data: Mapping[str, Any] | None = None,
    **cmdstanpy_options: Any,
) -> Draws:
    """Sample a Stan program with the no-U-turn sampler (NUTS).

    Parameters
    ----------
    program : str or Path
        The name of one of the package's programs, or the path of your own. It is compiled on first
        use.
    data : mapping
        The values of the program's data block.
    seed : int
        The random seed. The draws do not depend on `cores`.
    chains : int, default 4
        The number of chains.
    warmup, draws : int, default 1000
        The numbers of warm-up and sampling iterations in each chain.
    progress : bool, default False
        Whether to show progress bars on standard error.
    cores : int, optional
        The maximum number of chains to run at once; by default, the number of CPUs.
    generated_quantities_data : mapping, optional
        Other values of the data block, with which to compute the generated quantities of the draws.
    **cmdstanpy_options
        Further arguments of ``cmdstanpy.CmdStanModel.sample``, such as `inits`.

    Returns
    -------
    Draws
        The datasets ``posterior`` and ``sample_stats``. ``sample_stats.attrs`` has the chains'
        ``cpu_seconds`` (0 on Windows) and the number of ``warmup_rejections``, which are harmless.

    Warns
    -----
    SamplerWarning
        For divergent transitions, iterations at the maximum tree depth, and exceptions in the
        program after warm-up.

    Examples
    --------
    >>> from trialwise.sampling import sample
    >>> priors = {"mu_mean": 6, "mu_sd": 1, "delta_scale": 1, "tau_max": 1}
    >>> data = {"n_participants": 40, "y_mean": [6.1, 6.2, 6.4, 6.5] * 10, "group": [0, 1] * 20}
    >>> sample("normal_means", data | priors, seed=1).posterior["delta"].shape
    (4, 1000)
    """
    from joblib import cpu_count  # unlike os.cpu_count, it respects a container's CPU quota

    model = compile_model(program)
    start_seconds = get_child_cpu_seconds()
    with _prepare_run() as output_options:
        fit = model.sample(
            dict(data),
            seed=seed,
            chains=chains,
            parallel_chains=min(chains, cores or cpu_count()),
            iter_warmup=warmup,
            iter_sampling=draws,
            # cmdstanpy 2.0 fails on a progress bar that tqdm has disabled.
            show_progress=progress and not os.environ.get("TQDM_DISABLE"),
            **output_options,
            **cmdstanpy_options,
        )
        values = fit.draws().swapaxes(0, 1)
        if generated_quantities_data is not None:
            generated = model.generate_quantities(
                dict(generated_quantities_data),
                fit,
                seed=seed,
                gq_output_dir=Path(output_options["output_dir"], "generated"),
                sig_figs=FLOAT64_DIGITS,
            ).draws()
            values[..., -generated.shape[-1] :] = generated.swapaxes(0, 1)  # the last columns
        logs = [Path(path).read_text(errors="replace") for path in fit.stdout_files or []]
        diagnostics = [_read_diagnostic_file(path) for path in fit.diagnostic_files or []]

    warmup_rejections = 0
    problem_counts: Counter[str] = Counter()
    for log in logs:
        warmup_log, _, sampling_log = log.partition("(Sampling)")
        warmup_rejections += len(_parse_exceptions(warmup_log))
        problem_counts.update(_parse_exceptions(sampling_log))
    if fit.divergences is not None and fit.max_treedepths is not None:
        problem_counts["a divergent transition"] = fit.divergences.sum()
        problem_counts["the maximum tree depth"] = fit.max_treedepths.sum()
    for problem, count in problem_counts.items():
        if count:
            message = f"{count} of {chains * draws} iterations after warm-up met {problem}"
            warnings.warn(message, SamplerWarning, stacklevel=2)

    statistics: dict[str, np.ndarray] = {
        name: values[..., fit.column_names.index(column)].astype(dtype)
        for column, (name, dtype) in SAMPLER_STATISTICS.items()
        if column in fit.column_names
    }
    cpu_seconds = get_child_cpu_seconds() - start_seconds
    result = _build_draws(
        fit, values, statistics, cpu_seconds=cpu_seconds, warmup_rejections=warmup_rejections
    )
    if diagnostics:
        result.unconstrained, result.gradient = np.stack(diagnostics, axis=1)
    return result


def approximate(
    program: str | Path, data: Mapping[str, Any], *, method: str, seed: int, draws: int, inits: Any
) -> Draws:
    """Draw from a variational approximation to a Stan program's posterior.

    Parameters
    ----------
    program, data, seed
        As in `sample`.
    method : {"advi", "advi_full_rank", "pathfinder"}
        ADVI takes 10,000 small steps, with no test of convergence. Pathfinder runs one path and
        does not resample, so that its importance ratios are comparable with ADVI's.
    draws : int
        The number of draws.
    inits
        Initial values, in any form that cmdstanpy accepts.

    Returns
    -------
    Draws
        One chain. ``sample_stats["log_ratio"]`` is each draw's log posterior density minus its log
        density under the approximation.
    """
    import pandas as pd

    model = compile_model(program)
    start_seconds = get_child_cpu_seconds()
    with _prepare_run(error_prefix="The approximation failed; use NUTS. ") as output_options:
        options = {"seed": seed, "draws": draws, "inits": inits, **output_options}
        fit: Any
        if method == "pathfinder":
            fit = model.pathfinder(dict(data), num_paths=1, psis_resample=False, **options)
            target_column, proposal_column = "lp__", "lp_approx__"
        else:
            algorithm = {"advi": "meanfield", "advi_full_rank": "fullrank"}[method]
            fit = model.variational(dict(data), algorithm=algorithm, **ADVI_OPTIONS, **options)
            target_column, proposal_column = "log_p__", "log_g__"
        # cmdstanpy cannot read the output of ADVI without adaptation.
        table = pd.read_csv(fit.csv_file, comment="#", dtype=float, skipinitialspace=True)
    values = table.to_numpy()[np.newaxis, -draws:]  # ADVI's first row is its mean, not a draw
    log_target = values[..., fit.column_names.index(target_column)]
    log_proposal = values[..., fit.column_names.index(proposal_column)]
    statistics = {"log_ratio": log_target - log_proposal}
    return _build_draws(
        fit, values, statistics, cpu_seconds=get_child_cpu_seconds() - start_seconds
    )


def get_child_cpu_seconds() -> float:
    """Get the total CPU time of this process's terminated child processes."""
    times = os.times()
    return times.children_user + times.children_system


@contextmanager
def _prepare_run(error_prefix: str = "") -> Iterator[dict[str, Any]]:
    """Yield cmdstanpy's options for temporary output, and convert a failure to a `StanError`."""
    # cmdstanpy's progress bar writes to standard output, which is reserved for results.
    with activate_cmdstan(), create_run_directory() as directory, redirect_stdout(sys.stderr):
        try:
            yield {"output_dir": directory, "sig_figs": FLOAT64_DIGITS}
        except RuntimeError as error:
            # The exit codes are the only evidence from a chain that was killed.
            message, _, run_details = str(error).partition("Command and output files")
            lines = [*message.splitlines(), *re.findall(r"retcodes=.*", run_details)]
            unique_lines = dict.fromkeys(map(str.strip, lines))
            raise StanError(error_prefix + "\n".join(unique_lines)) from error


def _build_draws(
    fit: Any, values: np.ndarray, statistics: dict[str, np.ndarray], **attrs: float
) -> Draws:
    """Split `values` (chains x draws x columns) into the variables of cmdstanpy's `fit`."""
    variables = {
        name: variable.extract_reshape(values) for name, variable in fit.metadata.stan_vars.items()
    }
    return Draws(
        posterior=_build_dataset(variables),
        sample_stats=_build_dataset(statistics).assign_attrs(attrs),
    )


def _build_dataset(arrays: dict[str, np.ndarray]) -> xr.Dataset:
    """Label the dimensions of `arrays` as ArviZ does, without the cost of importing it."""
    import xarray as xr

    dataset = xr.Dataset(
        {
            name: (["chain", "draw", *(f"{name}_dim_{k}" for k in range(array.ndim - 2))], array)
            for name, array in arrays.items()
        }
    )
    return dataset.assign_coords({name: np.arange(size) for name, size in dataset.sizes.items()})


def _read_diagnostic_file(path: str) -> np.ndarray:
    """Read the positions and the log density's gradients, each as draws x parameters."""
    import pandas as pd

    table = pd.read_csv(path, comment="#", usecols=lambda name: not name.endswith("__"))
    position, _momentum, potential_gradient = np.split(table.to_numpy(), 3, axis=1)
    return np.stack([position, -potential_gradient])


def _parse_exceptions(log: str) -> list[str]:
    """List the exceptions in Stan's `log`, without the values that make each message unique."""
    messages = re.findall(r"^(?:Exception: )+([^:\n]*)", log, re.MULTILINE)
    return [f"an error in the program: {message}" for message in messages]
