from trialwise.cache import cached
from trialwise.study.normal import DESIGNS, analyse_data_set
from trialwise.study.runner import run_study

study = cached(run_study, analyse_data_set, DESIGNS, repetitions=200, seed=2018)
