from trialwise.cache import cached
from trialwise.study.normal import analyse_data_set
from trialwise.study.runner import run_study

designs = [
    {"participants": 30, "trials": 2, "delta": 0.0, "repetitions": 5000},
    {"participants": 30, "trials": 2, "delta": 1.0, "repetitions": 1000},
    {"participants": 30, "trials": 2, "delta": -1.0, "repetitions": 1000},
]
headline = cached(run_study, analyse_data_set, designs, repetitions=1, seed=2019)
