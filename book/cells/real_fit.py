from trialwise.cache import cached
from trialwise.normal import PAPER, stan_data
from trialwise.sampling import sample

data = stan_data(words["log_rt"], words["id"], priors=PAPER)
fit = cached(sample, "normal_hierarchical", data, seed=1, draws=2000)
