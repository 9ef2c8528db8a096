// normal_marginal.stan with a normal prior on the raw difference, which is what a diffusion fit has.
data {
  int n_participants;
  vector[n_participants] trials, y_mean, sum_of_squares, group;
  real mu_mean, mu_sd, tau_max, lambda_max;
}
parameters {
  real mu, effect;
  real<lower=0, upper=tau_max> tau;
  real<lower=0, upper=lambda_max> lambda;
  vector<lower=0>[n_participants] sigma;
}
transformed parameters {
  vector[n_participants] noise = square(sigma) ./ trials;
}
model {
  mu ~ normal(mu_mean, mu_sd);
  effect ~ normal(0, 1);
  sigma ~ normal(0, lambda);
  y_mean ~ normal(mu + effect * group, sqrt(square(tau) + noise));
  target += -(trials - 1) .* log(sigma) - 0.5 * sum_of_squares ./ square(sigma);
}
generated quantities {
  vector[n_participants] weight = square(tau) ./ (square(tau) + noise);
  array[n_participants] real theta = normal_rng(
      weight .* y_mean + (1 - weight) .* (mu + effect * group), sqrt(weight .* noise));
}
