// Distribution functions of the Wiener diffusion model, by the method of images.
//
// The density at the lower boundary is an alternating sum of one-boundary densities, whose starting
// points are the true one's reflections in both boundaries. Each integrates over time to two normal
// tail probabilities, also when the drift rate is normal across trials.

/** exp(exponent) * erfc(x) for `x` above 20, where one may overflow and the other underflow. */
real asymptotic_scaled_erfc(real exponent, real x) {
  real x_squared = square(x);
  return exp(exponent - x_squared) * (1 - 0.5 / x_squared) / (x * sqrt(pi()));
}

/** exp(exponent) * (erfc(z_end) - erfc(z_start)), without catastrophic cancellation. */
vector scaled_erfc_difference(vector exponent, vector z_start, vector z_end) {
  vector[rows(z_end)] finite_exponent = exponent, from = z_end, to = z_start;
  for (j in 1:rows(z_end)) {
    if (z_end[j] < 0) {
      (from[j], to[j]) = (-z_start[j], -z_end[j]);
    } else if (z_end[j] > 20) {
      finite_exponent[j] = 0;
    }
  }
  vector[rows(z_end)] result = exp(finite_exponent) .* (erfc(from) - erfc(to));
  for (j in 1:rows(z_end)) {
    if (z_end[j] > 20) {
      real start_term = z_start[j] > 20 ? asymptotic_scaled_erfc(exponent[j], z_start[j])
                                        : exp(exponent[j]) * erfc(z_start[j]);
      result[j] = asymptotic_scaled_erfc(exponent[j], z_end[j]) - start_term;
    }
  }
  return result;
}

/** The number of images within `radius` boundary separations of the lower boundary. */
array[] int count_images(vector radius, vector start) {
  vector[rows(start)] even_limit = radius - start, odd_limit = radius + start;
  array[rows(start)] int count = ones_int_array(rows(start));
  for (j in 1:rows(start)) {
    if (radius[j] > 50) {  // an extreme proposal could need billions of images
      reject("The boundary separation is too small for this range of non-decision times.");
    }
    while (count[j] % 2 == 0 ? even_limit[j] > count[j] : odd_limit[j] > count[j] + 1) {
      count[j] += 1;
    }
  }
  return count;
}

/**
 * Log probability of first passage at the lower boundary between two decision times, averaged over
 * each interval's starting points.
 *
 * @param min_time The first time, which may be zero or negative
 * @param max_time The second time, which is positive
 * @param variance Across-trial variance of the drift rate
 * @param log_precision Log ratio of the first image's term to that of the first image omitted
 * @param sizes The length of each interval's segment of `start`, which ascends, and of `weight`
 */
vector wiener_log_interval_probability(vector min_time, vector max_time, vector drift,
                                       vector boundary, vector variance, vector log_precision,
                                       array[] int sizes, vector start, data vector weight) {
  int n = rows(max_time);
  array[rows(start)] int interval = segment_indices(sizes);
  vector[rows(start)] distance = boundary[interval] .* start;
  vector[n] start_time = fmax(min_time, 1e-100), max_distance = distance[cumulative_sum(sizes)];
  vector[n] start_scale = inv_sqrt(2 * start_time .* fma(variance, start_time, 1));
  vector[n] end_scale = inv_sqrt(2 * max_time .* fma(variance, max_time, 1));
  // On the leading edge every term would underflow, so exp(-log_scale) is factored out.
  vector[n] log_scale = fma(drift, max_time, max_distance) .* end_scale;
  for (j in 1:n) {
    log_scale[j] = log_scale[j] > 10 ? square(log_scale[j]) : 0;
  }

  vector[n] radius = sqrt(fma(2 * log_precision, max_time, max_distance .* max_distance));
  array[rows(start)] int image_counts = count_images((radius ./ boundary)[interval], start);
  int K = sum(image_counts);
  array[K] int node = segment_indices(image_counts), j = interval[node], boundary_multiple, sign;
  array[n] int term_counts = zeros_int_array(n);
  for (k in 1:K) {
    int is_first = k == 1 || node[k] != node[k - 1];
    sign[k] = is_first ? 1 : -sign[k - 1];
    boundary_multiple[k] = is_first ? 0 : boundary_multiple[k - 1] + 1 - sign[k];
    term_counts[j[k]] += 1;
  }
  vector[K] image = fma(to_vector(boundary_multiple), boundary[j],
                        to_vector(sign) .* distance[node]);
  vector[K] start_intercept = image .* start_scale[j], end_intercept = image .* end_scale[j];
  vector[K] start_slope = (start_time .* start_scale)[j], end_slope = (max_time .* end_scale)[j];

  // Integrating over the drift rate tilts each tail's weight exponentially, and shifts its drift.
  array[2] vector[K] tails;
  array[2] vector[K] tilt = {image + distance[node], image - distance[node]};
  array[2] vector[K] signed_drift = {(-1 * drift)[j], drift[j]};
  vector[K] half_variance = (0.5 * variance)[j];
  for (k in 1:2) {
    vector[K] shifted_drift = fma(tilt[k], variance[j], signed_drift[k]);
    tails[k] = scaled_erfc_difference(
        fma(tilt[k], fma(tilt[k], half_variance, signed_drift[k]), log_scale[j]),
        fma(shifted_drift, start_slope, start_intercept),
        fma(shifted_drift, end_slope, end_intercept));
  }
  vector[n] scaled_probability = segment_sums(0.5 * to_vector(sign) .* weight[node],
                                              tails[1] + tails[2], term_counts);
  return safe_log(scaled_probability, 0) - log_scale;
}

/** The probability of first passage at the lower boundary by `time`, or 0 if below about 1e-7. */
vector small_time_probability(vector time, vector drift, vector boundary, vector start,
                              vector variance) {
  vector[rows(time)] result = zeros_vector(rows(time));
  array[rows(time)] int indices;
  int n;
  // With positive drift, the path's endpoint does not bound its minimum, so drift is capped at 0.
  (indices, n) = partition_indices(
      fma(fmin(drift, 0), time, boundary .* start) ./ sqrt(time .* fma(variance, time, 1)), 5.3);
  if (n > 0) {
    array[n] int j = indices[1:n];
    result[j] = exp(wiener_log_interval_probability(
        zeros_vector(n), time[j], drift[j], boundary[j], variance[j], rep_vector(12, n),
        ones_int_array(n), start[j], ones_vector(n)));
  }
  return result;
}

/** The mean of weight / (x^2 + (k pi)^2) for a normal x, by the three-point Gauss-Hermite rule. */
vector expected_ratio(vector weight, vector location, vector variance, int k) {
  vector[rows(location)] central = fma(location, location, square(k * pi()));
  if (max(variance) == 0) {
    return weight ./ central;
  }
  vector[rows(location)] even = fma(3, variance, central), odd = location .* sqrt(12 * variance);
  return weight .* (4 ./ central + 1 ./ (even - odd) + 1 ./ (even + odd)) / 6;
}

/** The survival function by the large-time series, for a boundary separation of 1. */
vector large_time_survival(vector drift, array[] int process, vector time, vector start,
                           vector variance) {
  int n = rows(drift), S = rows(time), k = 1;
  vector[S] shrinkage = 1 ./ fma(variance, time, 1), tilted_variance = variance .* shrinkage;
  vector[n] decay = (-0.5 * shrinkage .* time)[process] .* drift;
  // For each boundary, the series tilts the drift rate's normal density to another.
  array[2] vector[S] position = {-1 * start, 1 - start};
  array[2] vector[n] weight, tilted_mean;
  for (b in 1:2) {
    vector[S] shift = tilted_variance .* position[b];
    weight[b] = exp(fma(drift, decay + (shrinkage .* position[b])[process],
                        (0.5 * shift .* position[b])[process]));
    tilted_mean[b] = fma(shrinkage[process], drift, shift[process]);
  }
  vector[S] normalizer = 2 * pi() * sqrt(shrinkage), coefficient;
  vector[n] series = zeros_vector(n);
  int process_count = S, drift_count = n;  // of those for which term k is not negligible
  array[S] int process_indices = linspaced_int_array(S, 1, S);
  array[n] int drift_indices = linspaced_int_array(n, 1, n);
  while (drift_count > 0) {
    array[process_count] int p = process_indices[1:process_count];
    array[drift_count] int j = drift_indices[1:drift_count];
    coefficient[p] = normalizer[p] .* sin(k * pi() * start[p])
                     .* exp(fma(-0.5 * square(k * pi()), time[p], log(k)));
    vector[drift_count] term_variance = tilted_variance[process[j]];
    vector[drift_count] term = fma(
        k % 2 == 1 ? 1 : -1, expected_ratio(weight[2, j], tilted_mean[2, j], term_variance, k),
        expected_ratio(weight[1, j], tilted_mean[1, j], term_variance, k));
    series[j] = fma(coefficient[process[j]], term, series[j]);
    k += 1;
    (process_indices, process_count) = partition_indices(time, 28 / square(k * pi()));
    (drift_indices, drift_count) = partition_indices(time[process], 28 / square(k * pi()));
  }
  return series;
}

/**
 * The probability of reaching either boundary by a positive decision `time`, at each drift rate.
 * `process` is each drift rate's index into `time` and the other parameters.
 */
vector wiener_response_probability(vector drift, array[] int process, vector time, vector boundary,
                                   vector start, vector variance) {
  int n = rows(drift), small_count;
  array[n] int indices;
  vector[rows(time)] squared_boundary = boundary .* boundary;
  vector[rows(time)] scaled_time = time ./ squared_boundary;
  vector[n] result;
  (indices, small_count) = partition_indices(scaled_time[process], max(variance) > 0 ? 1 : 0.1);
  if (small_count > 0) {
    array[small_count] int j = indices[1:small_count], p = process[j];
    result[j] = small_time_probability(time[p], drift[j], boundary[p], start[p], variance[p])
        + small_time_probability(time[p], -1 * drift[j], boundary[p], 1 - start[p], variance[p]);
  }
  if (small_count < n) {
    array[n - small_count] int j = indices[(small_count + 1):n], p = process[j];
    result[j] = 1 - large_time_survival(drift[j] .* boundary[p], p, scaled_time, start,
                                        variance .* squared_boundary);
  }
  return result;
}
