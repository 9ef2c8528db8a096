/**
 * Transform standard normal parameters to participants' coefficients, each with its log Jacobian.
 *
 * If a participant's likelihood were the Gaussian approximation with `likelihood_precision`,
 * `standard` would be exactly standard normal in the posterior, whatever the population's
 * parameters. The approximation affects only efficiency: any other gives the same posterior.
 *
 * @param standard One row per participant
 * @param precision Inverse of the between-participant covariance
 * @param natural_mean Per participant, precision times mean, summed over likelihood and population
 * @param likelihood_precision Each column of that matrix, with a row per participant
 */
tuple(matrix, vector) transform_noncentered(matrix standard, matrix precision, matrix natural_mean,
                                            data array[] matrix likelihood_precision) {
  int M = rows(standard), Q = cols(standard);
  // The negated Cholesky factors of all participants, column by column. `natural_mean` is appended
  // as a last row, so the factorization also solves the first triangular system.
  array[Q] matrix[M, Q + 1] cholesky;
  matrix[M, Q] inverse_diagonal;
  matrix[M, Q] negated_mean = -1 * natural_mean;
  for (c in 1:Q) {
    int n = Q + 2 - c;
    matrix[M, n] column = append_col(
        -likelihood_precision[c, :, c:] - rep_matrix(precision[c, c:], M), negated_mean[:, c]);
    for (k in 1:(c - 1)) {
      column = fma(cholesky[k, :, c:], rep_matrix(cholesky[k, :, c], n), column);
    }
    inverse_diagonal[:, c] = inv_sqrt(-1 * column[:, 1]);
    cholesky[c, :, c:] = column .* rep_matrix(inverse_diagonal[:, c], n);
  }
  // Back substitution.
  matrix[M, Q + 1] result = rep_matrix(-1, M, Q + 1);
  for (c in reverse(linspaced_int_array(Q, 1, Q))) {
    vector[M] solved = (cholesky[c, :, (c + 1):] .* result[:, (c + 1):]) * ones_vector(Q + 1 - c);
    result[:, c] = (standard[:, c] + solved) .* inverse_diagonal[:, c];
  }
  return (result[:, 1:Q], log(inverse_diagonal) * ones_vector(Q));
}

/**
 * Shear coefficients, so that a normal distribution follows ridges on which a weighted sum of two
 * exponentials is constant. `direction * contrast` is zero, so the Jacobian is 1. The shear fades
 * where the population is narrower than the ridge, since it would otherwise make a funnel.
 *
 * @param coefficients One row per participant
 * @param precision Inverse of the between-participant covariance
 * @param contrast For each ridge, a column that gives the difference of the two exponents
 * @param direction For each ridge, a row that adds 1 to both exponents
 * @param centre Each participant's contrasts at the point where the shear vanishes
 * @param weight The first exponential's proportion of the sum at that point
 * @param variance The inverse of the likelihood's precision along `direction`
 */
matrix bend_ridges(matrix coefficients, matrix precision, data matrix contrast,
                   data matrix direction, data matrix centre, data matrix weight,
                   data matrix variance) {
  int M = rows(centre), H = cols(centre);
  matrix[M, H] distance = coefficients * contrast - centre;
  matrix[M, H] shift = log1p(weight .* expm1(distance)) - weight .* distance;
  vector[H] population_precision = rows_dot_product(direction * precision, direction);
  return coefficients
         - shift ./ (1 + diag_post_multiply(variance, population_precision)) * direction;
}

/**
 * Transform unconstrained parameters to SDs, so that the posterior of `x` has an SD of about 1.
 *
 * An SD is estimated through log(1 + (sd / sampling_sd)^2), whose standard error is constant and
 * whose lower bound is 0. On the log scale, an SD that may be zero would have a flat lower tail and
 * a steep upper one, where trajectories diverge. The rectifier that imposes the bound has a normal
 * tail, since chains would linger in the exponential tail of log1p_exp.
 */
vector constrain_sd_jacobian(vector x, data vector sampling_sd, data vector standard_error) {
  vector[rows(x)] rectified = x .* Phi(x) + exp(-0.5 * square(x)) / sqrt(2 * pi());
  vector[rows(x)] log_variance_ratio = standard_error .* rectified;
  vector[rows(x)] result = sampling_sd .* sqrt(expm1(log_variance_ratio));
  jacobian += sum(log(Phi(x)) + log_variance_ratio - log(result));
  return result;
}

/**
 * The log weight of each of a participant's modes, at the coefficients that it maps to.
 * The weights are a partition of unity, so the sum over modes counts every point once.
 *
 * @param coefficients One column per mode
 * @param slope With `intercept`, a linear discriminant for each mode that is highest near that mode
 */
vector compute_log_partition_weights(matrix coefficients, data matrix slope,
                                     data vector intercept) {
  vector[cols(coefficients)] result;
  for (k in 1:cols(coefficients)) {
    result[k] = log_softmax(slope * coefficients[:, k] + intercept)[k];
  }
  return result;
}

/** Inverse links of linear predictors in three consecutive segments: identity, log and logit. */
vector apply_inverse_links(vector predictor, array[] int counts) {
  int identity_end = counts[1], log_end = counts[1] + counts[2];
  return append_row(
      append_row(predictor[1:identity_end], exp(predictor[(identity_end + 1):log_end])),
      inv_logit(predictor[(log_end + 1):sum(counts)]));
}

/** Student's t, or the normal where `df` is infinite; up to a constant. */
real t_or_normal_lpdf(vector x, data vector df, data vector location, data vector scale) {
  real total = 0;
  for (k in 1:rows(x)) {
    real squared_z = square((x[k] - location[k]) / scale[k]);
    total -= is_inf(df[k]) ? squared_z / 2 : (df[k] + 1) / 2 * log1p(squared_z / df[k]);
  }
  return total;
}
