# Fits the post's design with EMC2's own links, priors and correlated effects. Arguments: the family
# and the draws a chain.
# Reads trials.csv; prints the version, draws, minimum ESS and CPU seconds.
suppressMessages(library(EMC2))
arguments <- commandArgs(trailingOnly = TRUE)
trials <- read.csv("trials.csv", stringsAsFactors = TRUE)
trials <- with(trials, data.frame(subjects = factor(id), condition, frequency, R = factor(upper), rt))
set.seed(1)
log <- capture.output(seconds <- system.time({
  model <- if (arguments[1] == "lba") {
    design(
      data = trials, model = LBA, constants = c(sv = log(1)),
      functions = list(side = function(d) ifelse(d$lR == "1", 0.5, -0.5)),
      formula = list(v ~ condition:frequency:side, B ~ 0 + condition:lR, t0 ~ 0 + condition,
                     A ~ 1, sv ~ 1)
    )
  } else {
    design(
      data = trials, model = DDM, constants = c(s = log(1)),
      formula = list(v ~ 0 + condition:frequency, a ~ 0 + condition, t0 ~ 0 + condition,
                     Z ~ 0 + condition, s ~ 1)
    )
  }
  chains <- fit(make_emc(trials, model, n_chains = 3), iter = as.integer(arguments[2]),
                cores_for_chains = 1)
}))
get_min_ess <- function(selection) min(ess_summary(chains, selection, stat = "min", stat_only = TRUE))
ess <- min(get_min_ess("mu"), get_min_ess("sigma2"))
cat("", format(packageVersion("EMC2")), chain_n(chains)[1, "sample"], ess, sum(seconds[-3], na.rm = TRUE))
