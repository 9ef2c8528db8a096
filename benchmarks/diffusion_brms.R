# Writes brms's Stan program and data for the post's model. diffusion_peers.py runs this in a
# folder that holds trials.csv.
suppressMessages(library(brms))
trials <- read.csv("trials.csv")
formula <- bf(
  rt | dec(upper) ~ 0 + condition:frequency + (0 + condition:frequency | p | id),
  bs ~ 0 + condition + (0 + condition | p | id),
  ndt ~ 0 + condition + (0 + condition | p | id),
  bias ~ 0 + condition + (0 + condition | p | id),
  family = wiener(link_bs = "identity", link_ndt = "identity", link_bias = "identity")
)
priors <- c(
  set_prior("cauchy(0, 5)", class = "b"),
  set_prior("normal(1.5, 1)", class = "b", dpar = "bs"),
  set_prior("normal(0.2, 0.1)", class = "b", dpar = "ndt"),
  set_prior("normal(0.5, 0.2)", class = "b", dpar = "bias"),
  set_prior("student_t(3, 0, 10)", class = "sd", dpar = c("", "bs", "ndt", "bias"))
)
writeLines(stancode(formula, trials, prior = priors), "brms.stan")
data <- unclass(standata(formula, trials, prior = priors))
jsonlite::write_json(data, "brms.json", auto_unbox = TRUE, digits = NA)
cat(format(packageVersion("brms")))
