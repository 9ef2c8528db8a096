"""The plain Stan program that the book shows, against the program that `fit_diffusion` runs."""

import numpy as np
import pytest

from trialwise import example_data
from trialwise.diffusion import Prior
from trialwise.diffusion.design import build_design
from trialwise.diffusion.inference.laplace import fit_laplace_approximation
from trialwise.diffusion.inference.stan_data import build_stan_data, sample_initial_values
from trialwise.diffusion.model import build_model
from trialwise.diffusion.preparation import TrialColumns, prepare_trials
from trialwise.sampling import activate_cmdstan, compile_model, sample

FORMULAS = {"drift": "0 + condition:frequency"} | dict.fromkeys(
    ["boundary", "ndt", "bias"], "0 + condition"
)
PRIORS = {
    "drift": Prior("identity", location=0, scale=5, df=1, sd_scale=10),
    "boundary": Prior("identity", location=1.5, scale=1, sd_scale=10),
    "ndt": Prior("identity", location=0.2, scale=0.1, sd_scale=10),
    "bias": Prior("identity", location=0.5, scale=0.2, sd_scale=10),
}
SINGLE_DRAW = {"warmup": 0, "draws": 1, "fixed_param": True, "adapt_engaged": False}


def compute_log_density(program, parameters, data):
    with activate_cmdstan():
        return compile_model(program).log_prob(parameters, data, sig_figs=15)["lp__"].item()


def transform_parameters(parameters, data):
    """Return the plain program's parameters, and the log Jacobian of the transformation.

    Each participant's coefficients are affine in their column of `participant_standard`, so unit
    steps give the Jacobian exactly. That of the population means is constant, and that of the log
    SDs is diagonal.
    """
    standard = parameters["participant_standard"]
    steps = np.vstack([np.zeros(10), np.eye(10)])
    inits = [parameters | {"participant_standard": standard + step[:, None]} for step in steps]
    inits.append(parameters | {"sd_standard": parameters["sd_standard"] + 1e-6})
    options = {"seed": 1, "chains": len(inits), "inits": inits, **SINGLE_DRAW}
    posterior = sample("diffusion", data | {"use_likelihood": 0}, **options).posterior
    coefficients = posterior["participant"].to_numpy()[:, 0]
    jacobians = (coefficients[1:-1] - coefficients[0]).T
    sd = posterior["between_sd"].to_numpy()[:, 0]
    sd_log_jacobian = np.log(np.log(sd[-1] / sd[0]) / 1e-6).sum()
    transformed = {
        "mu": posterior["population"].to_numpy()[0, 0],
        "tau": sd[0],
        "L": parameters["correlation_cholesky"],
        "theta": coefficients[0].T,
    }
    return transformed, np.linalg.slogdet(jacobians).logabsdet.sum() + sd_log_jacobian


def test_plain_program_matches_production_log_density_up_to_change_of_variables():
    data = example_data("speed_acc").query("not censor and frequency in ['high', 'nw_high']")
    data = data.iloc[::3]
    columns = TrialColumns("id", "rt", "response", "nonword")
    trials, _ = prepare_trials(data, FORMULAS.values(), columns)
    model = build_model("diffusion", FORMULAS | {"contaminant": 0.0}, PRIORS, [], True, 3)
    design = build_design(model, trials)
    approximation = fit_laplace_approximation(design)
    production_data = build_stan_data(design, design.observations, approximation)
    participant_indices = {label: k + 1 for k, label in enumerate(design.participants)}
    plain_data = {
        "n_trials": len(data),
        "n_participants": len(participant_indices),
        "participant": data["id"].astype(str).map(participant_indices),
        "condition": 1 + (data["condition"] == "speed"),
        "is_nonword": (data["frequency"] == "nw_high").astype(int),
        "is_upper": (data["response"] == "nonword").astype(int),
        "rt": data["rt"],
    }

    rng = np.random.default_rng(1)
    plain, production = [], []
    for _ in range(5):
        parameters = sample_initial_values(design, approximation, rng)
        factor = np.tril(parameters["correlation_cholesky"] + rng.normal(0, 0.005, (10, 10)))
        parameters["correlation_cholesky"] = factor / np.linalg.norm(factor, axis=1, keepdims=True)
        transformed, log_jacobian = transform_parameters(parameters, production_data)
        plain.append(compute_log_density("wiener_hierarchical", transformed, plain_data))
        log_density = compute_log_density("diffusion", parameters, production_data)
        production.append(log_density - log_jacobian)

    # Both programs drop additive constants, so the differences between points are compared.
    assert np.ptp(plain) > 10
    assert np.diff(production) == pytest.approx(np.diff(plain), abs=1e-3)
