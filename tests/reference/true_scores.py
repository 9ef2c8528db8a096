"""Write true_scores.json: Stan's posterior for two tasks with unequal trial counts and variances.

Run it as `python -m tests.reference.true_scores`.
"""

import json
from pathlib import Path

import numpy as np

from tests.individual_differences.test_differences import fit_model, simulate_unbalanced_tasks
from trialwise.sampling import sample

if __name__ == "__main__":
    table, trial_count, unbalanced = simulate_unbalanced_tasks()
    scores = fit_model(unbalanced).correlation("cue", across="task").model.scores
    data = {"N": 30, "K": 12, "y": table["value"].to_numpy().reshape(30, 2, 2, 12)}
    data |= {"trial_count": trial_count, "sampling_variance": scores.typical_variance}
    script_path, probabilities = Path(__file__), [0.1, 0.5, 0.9]
    settings = {"seed": 1, "chains": 2, "draws": 20_000, "adapt_delta": 0.95, "cores": 1}
    draws = sample(script_path.with_suffix(".stan"), data, **settings).posterior
    first_effect = draws["first_effect"].to_numpy()
    summaries = {
        "sampling_variance": scores.typical_variance,  # the scale of the prior on τ
        "probabilities": probabilities,
        "rho": np.quantile(draws["rho"], probabilities),
        "second_tau": np.quantile(draws["tau"][..., 1], probabilities),
        "first_effect_mean": first_effect.mean(),
        "first_effect_sd": first_effect.std(),
    }
    rounded = {name: np.round(values, 4).tolist() for name, values in summaries.items()}
    script_path.with_suffix(".json").write_text(json.dumps(rounded, indent=2) + "\n")
