# Called by ttest.py as: Rscript ttest_peers.R lme4|BayesFactor FILE. Prints the CPU seconds of a fit.
arguments <- commandArgs(trailingOnly = TRUE)
if (!requireNamespace(arguments[1], quietly = TRUE)) quit(status = 3)
trials <- read.csv(arguments[2], colClasses = c("factor", "factor", "numeric"))
paired <- names(trials)[2] == "condition"
names(trials) <- c("id", "x", "y")

fit <- if (arguments[1] == "lme4") {
  function() lme4::lmer(if (paired) y ~ x + (x | id) else y ~ x + (1 | id), trials)
} else {
  # lmBF compares a model with the intercept alone, so a test of x takes two of them.
  one <- function(formula) BayesFactor::lmBF(formula, trials, whichRandom = "id", progress = FALSE)
  function() {
    if (paired) one(y ~ x + id + x:id) / one(y ~ id + x:id) else one(y ~ x + id) / one(y ~ id)
  }
}
seconds <- function() sum(system.time(fit())[1:2])
first <- seconds()
# A short first run is mostly R loading its code, so the peer gets a second.
cat(if (first < 3) min(first, seconds()) else first)
