// Each participant's mean and effect in two tasks, from the trials, with the package's priors.
data {
  int N, K;
  array[N, 2, 2] vector[K] y;  // participant, task, condition
  array[N, 2, 2] int<lower=1, upper=K> trial_count;
  vector[2] sampling_variance;  // of a typical participant's effect
}
parameters {
  matrix[N, 2] intercept;
  vector[2] mu;
  vector<lower=0>[2] tau;
  real<lower=-1, upper=1> rho;
  matrix[2, N] standard;
  matrix[2, 2] log_sigma;
}
model {
  matrix[2, N] deviation = diag_pre_multiply(tau, [[1, 0], [rho, sqrt(1 - rho^2)]]) * standard;
  to_vector(standard) ~ std_normal();
  target += -0.5 * sum(log(square(tau) + sampling_variance));
  for (i in 1:N) {
    for (t in 1:2) {
      for (c in 1:2) {
        real expected = intercept[i, t] + (c - 1.5) * (mu[t] + deviation[t, i]);
        head(y[i, t, c], trial_count[i, t, c]) ~ normal(expected, exp(log_sigma[t, c]));
      }
    }
  }
}
generated quantities {
  real first_effect = mu[1] + tau[1] * standard[1, 1];
}
