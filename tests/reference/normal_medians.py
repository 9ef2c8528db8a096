"""Write normal_medians.csv: Stan's medians of participants' true means, in case 1 of the trials."""

from pathlib import Path

import numpy as np
import pandas as pd

from trialwise.normal import stan_data
from trialwise.sampling import sample

if __name__ == "__main__":
    script_path = Path(__file__)
    trials = pd.read_csv(script_path.with_name("normal_trials.csv")).query("case == 1")
    data = stan_data(trials.log_rt, trials.group + trials.participant.astype(str), trials.group)
    fit = sample("normal_marginal", data, seed=1, chains=1, draws=120_000, adapt_delta=0.99)
    assert fit.sample_stats["diverging"].mean() < 0.005
    medians = pd.DataFrame({"median": np.median(fit.posterior["theta"][0], axis=0)})
    medians.round(5).to_csv(script_path.with_suffix(".csv"), index=False)
