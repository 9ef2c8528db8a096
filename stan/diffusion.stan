// A hierarchical model of choices and response times: diffusion or linear ballistic accumulator.
functions {
  #include hierarchy.stan
  #include choice.stan
}
data {
  int<lower=0, upper=1> is_lba, is_correlated, counts_misses, use_likelihood;
  int<lower=1> N, P, Q;  // participants, population coefficients, random effects per participant
  int<lower=0> J;  // items

  // A participant has one row for each posterior mode of their non-decision time: M rows in all.
  int<lower=N> M;
  array[M] int<lower=1, upper=N> participant_of_mode;
  array[N + 1] int<lower=1> first_mode;
  matrix[M, Q] partition_slope;
  vector[M] partition_intercept;

  // Population coefficients -> the expected value of each row's coefficients.
  matrix[M * Q, P] expectation_matrix;

  // G groups of participants have K distinct between-participant SDs, and one correlation matrix.
  int<lower=1> G, K;
  array[G, Q] int<lower=1, upper=K> sd_index;
  array[M] int<lower=1, upper=M> rows_by_group;
  array[G + 1] int<lower=1> group_start;

  // Coefficients -> the V distinct values of the ten parameters, as a sparse (CSR) design matrix.
  int<lower=1> V, entry_count;
  vector[entry_count] design_value;
  array[entry_count] int design_column;
  array[V + 1] int design_row;
  vector[V] fixed_value;
  array[3] int link_counts;

  // S processes, each with one set of truncation limits and of parameters other than drift.
  int<lower=1> S;
  array[7, S] int<lower=1, upper=V> process_index;
  array[S] int<lower=1, upper=V> contaminant_index, lapse_index;
  array[3] vector[S] limits;
  array[2] vector[S] contaminant_probability;

  // D distributions, each with one process and one drift rate, in order of participant.
  int<lower=1> D;
  array[M] int<lower=0> distribution_count;
  array[D] int<lower=1, upper=S> process_of_distribution;
  array[D] int<lower=1, upper=V> drift_of_distribution;
  vector<lower=0>[D] response_count, miss_count;

  // R pairs of a process and a response.
  int<lower=1> R;
  array[R] int<lower=1, upper=S> process_of_pair;
  array[R] int<lower=0, upper=1> upper_response;

  // C cells, each with one such pair and one drift rate, hold T weighted response times.
  int<lower=1> C, T;
  array[C] int<lower=1, upper=R> pair_of_cell;
  array[C] int<lower=1, upper=V> drift_of_cell;
  array[M] int<lower=0> time_count;
  array[T] int<lower=1, upper=C> cell;
  vector<lower=0>[T] rt, weight, contaminant_density;
  int<lower=2> max_node_count;
  matrix[max_node_count, max_node_count] nodes, weights;

  vector[P] prior_df, prior_location, prior_scale;
  vector[K] sd_df, sd_scale;
  vector[J > 0] item_sd_df, item_sd_scale;

  // A Laplace approximation, which reparameterizes the posterior and does not change it.
  vector[P] population_offset;
  matrix[P, P] population_multiplier;
  vector<lower=0, upper=1>[P] is_curved;  // log coefficients whose exponential the others follow
  matrix[P, P] curved_slope;  // of the other coefficients on those
  array[Q] matrix[M, Q] likelihood_precision;
  vector[M * Q] natural_mean;
  matrix[M * Q, P] natural_mean_slope;
  int<lower=0> H;  // curved ridges in each row's coefficients; see bend_ridges
  matrix[Q, H] ridge_contrast;
  matrix[H, Q] ridge_direction;
  matrix[M, H] ridge_centre, ridge_weight, ridge_variance;
  vector[J] item_precision, item_natural_mean;
  vector[K + (J > 0)] sampling_sd, sd_standard_error;  // of participants, then of items

  // Path sampling constrains this many of the last elements of population_standard.
  int<lower=0, upper=P> constrained_count;
}
transformed data {
  array[T] int process_of_time = process_of_pair[pair_of_cell[cell]];
}
parameters {
  vector[P] population_standard;
  vector[K + (J > 0)] sd_standard;
  cholesky_factor_corr[is_correlated ? Q : 1] correlation_cholesky;
  matrix[Q, N] participant_standard;
  vector[J] item_standard;
}
transformed parameters {
  vector[P] population = population_multiplier * population_standard;
  vector[P] nonlinearity = expm1(is_curved .* population) - is_curved .* population;
  population += population_offset + curved_slope * nonlinearity;  // with a Jacobian of 1
  vector[K + (J > 0)] all_sds = constrain_sd_jacobian(sd_standard, sampling_sd, sd_standard_error);
  vector[K] between_sd = head(all_sds, K);
  vector[J > 0] item_sd = tail(all_sds, J > 0);
  vector[J] item_scale = inv_sqrt(item_precision + sum(inv_square(item_sd)));
  vector[J] item = item_scale .* (item_standard + item_scale .* item_natural_mean);
  matrix[Q, M] participant;
  vector[M] log_mode;  // the log density of each row's coefficients and trials
  {
    // participant ~ multi_normal(expected, the covariance of the participant's group)
    matrix[Q, M] expected = to_matrix(expectation_matrix * population, Q, M);
    matrix[Q, M] likelihood_term = to_matrix(
        natural_mean + natural_mean_slope * (population + nonlinearity), Q, M);
    for (g in 1:G) {
      int n = group_start[g + 1] - group_start[g];
      array[n] int members = segment(rows_by_group, group_start[g], n);
      matrix[Q, n] group_expected = expected[:, members];
      matrix[Q, Q] inverse_cholesky = diag_matrix(inv(between_sd[sd_index[g]]));
      if (is_correlated) {
        inverse_cholesky = mdivide_left_tri_low(correlation_cholesky, inverse_cholesky);
      }
      matrix[Q, Q] precision = crossprod(inverse_cholesky);
      matrix[n, Q] coefficients;
      vector[n] log_jacobian;
      (coefficients, log_jacobian) = transform_noncentered(
          participant_standard[:, participant_of_mode[members]]', precision,
          (likelihood_term[:, members] + precision * group_expected)',
          likelihood_precision[:, members]);
      if (H > 0) {
        coefficients = bend_ridges(
            coefficients, precision, ridge_contrast, ridge_direction, ridge_centre[members],
            ridge_weight[members], ridge_variance[members]);
      }
      participant[:, members] = coefficients';
      log_mode[members] = log_jacobian + sum(log(diagonal(inverse_cholesky)))
          - columns_dot_self(inverse_cholesky * (coefficients' - group_expected))' / 2;
    }
  }
  if (use_likelihood) {
    vector[J + M * Q + P] all = append_row(item, append_row(to_vector(participant), population));
    vector[V] value = apply_inverse_links(
        fixed_value
        + csr_matrix_times_vector(V, rows(all), design_value, design_column, design_row, all),
        link_counts);
    array[7] vector[S] process;
    for (k in 1:7) {
      process[k] = value[process_index[k]];
    }
    vector[S] contaminant_rate = value[contaminant_index];
    vector[T] log_density = contaminated_log_density(
        choice_log_density(rt, cell, value[drift_of_cell], pair_of_cell, upper_response,
                           process[:, process_of_pair], is_lba, nodes, weights),
        process_of_time, contaminant_rate, contaminant_density);
    vector[D] log_adjustment = truncation_log_adjustment(
        response_count, miss_count, value[drift_of_distribution], process_of_distribution, limits,
        contaminant_probability, process, contaminant_rate, value[lapse_index], counts_misses,
        is_lba, nodes, weights);
    log_mode += segment_sums(weight, log_density, time_count)
                + segment_sums(ones_vector(D), log_adjustment, distribution_count);
  }
  for (i in 1:N) {
    int first = first_mode[i], last = first_mode[i + 1] - 1;
    if (last > first) {
      log_mode[first:last] += compute_log_partition_weights(
          participant[:, first:last], partition_slope[first:last], partition_intercept[first:last]);
    }
  }
}
model {
  population ~ t_or_normal(prior_df, prior_location, prior_scale);
  between_sd ~ t_or_normal(sd_df, zeros_vector(K), sd_scale);
  correlation_cholesky ~ lkj_corr_cholesky(1);
  if (J > 0) {
    item_sd ~ t_or_normal(item_sd_df, zeros_vector(1), item_sd_scale);
    target += normal_lupdf(item | 0, item_sd[1]) + sum(log(item_scale));
  }
  tail(population_standard, constrained_count) ~ std_normal();
  for (i in 1:N) {
    int first = first_mode[i], last = first_mode[i + 1] - 1;
    target += last > first ? log_sum_exp(log_mode[first:last]) : log_mode[first];
  }
}
generated quantities {
  // Computed again with finer data, this gives the importance weights of a coarse likelihood.
  vector[M] generated_log_mode = log_mode;
}
