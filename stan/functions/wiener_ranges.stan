// The Wiener diffusion model with uniform across-trial variability in starting point and
// non-decision time, by Gauss-Legendre quadrature.
//
// Column n of `nodes` holds the n nodes of a rule on (0, 1), and `weights` has the same layout.
// The constants that size a rule were tuned to an error of 0.001 in log density, given 24 columns.
// Every parameter has a value for each time, and a range is zero for all times or for none.
// `max_time` is the response time minus the minimum non-decision time, and is positive.

/** The size of the rule for each integrand, whose log varies by `log_variation`. */
array[] int select_rule_sizes(vector log_variation, int max_size) {
  array[rows(log_variation)] int sizes;
  for (j in 1:rows(log_variation)) {
    sizes[j] = log_variation[j] == 0 ? 1 : 2;
    while (log_variation[j] > square((sizes[j] - 0.9) / 1.3) && sizes[j] < max_size) {
      sizes[j] += 1;
    }
  }
  return sizes;
}

/** The exponential decay rate of the density at large times. */
vector tail_decay_rate(vector drift, vector boundary) {
  return 0.5 * fma(drift, drift, square(pi()) ./ (boundary .* boundary));
}

/** Each time's starting points: the nodes of a rule of its size, over `width` from `min_start`. */
vector compute_start_nodes(vector min_start, vector width, array[] int sizes, data matrix nodes) {
  array[sum(sizes)] int j = segment_indices(sizes);
  return fma(width[j], concatenate_rules(nodes, sizes), min_start[j]);
}

/** wiener_log_density, averaged over segments of `start` and by a rule over non-decision times. */
vector product_rule_log_density(vector min_time, vector drift, vector boundary, vector variance,
                                vector ndt_range, array[] int start_sizes, vector start,
                                data matrix nodes, data matrix weights) {
  int n = rows(min_time), m = rows(start);
  array[m] int j = segment_indices(start_sizes);
  array[n] int sizes = select_rule_sizes(ndt_range .* tail_decay_rate(drift, boundary),
                                         cols(nodes));
  array[sum(sizes[j])] int k = segment_indices(sizes[j]);
  vector[size(k)] time = fma(ndt_range[j[k]], concatenate_rules(nodes, sizes[j]), min_time[j[k]]);
  vector[size(k)] log_terms
      = wiener_log_density(time, k, drift[j], linspaced_int_array(m, 1, m), boundary[j], start,
                           variance[j])
        + log(concatenate_rules(weights, sizes[j]) .* concatenate_rules(weights, start_sizes)[k]);
  for (i in 1:n) {
    sizes[i] *= start_sizes[i];
  }
  return segment_log_sum_exp(log_terms, sizes);
}

/**
 * The seven-parameter log density. Over non-decision times, its average is a difference of two
 * distribution functions, except at large times, where that would lose precision.
 */
vector full_wiener_log_density(vector max_time, vector drift, vector boundary, vector start,
                               vector variance, vector start_range, vector ndt_range,
                               data matrix nodes, data matrix weights) {
  int n = rows(max_time), small_count;
  array[n] int indices, sizes = ones_int_array(n);
  vector[n] min_start = start, width = start_range, result, is_large_time, log_precision;
  if (max(start_range) > 0) {
    // Over starting points the integrand is close to a normal density with this location and scale.
    // The rule omits those whose contribution is negligible.
    vector[n] location = -1 * drift .* max_time ./ boundary;
    vector[n] scale = sqrt(max_time .* fma(variance, max_time, 1)) ./ boundary;
    min_start = fma(-0.5, start_range, start);
    vector[n] max_start = fmin(min_start + start_range,
                               location + hypot(fdim(min_start, location), 4.5 * scale));
    width = max_start - min_start;
    vector[n] slope = fmax(max_start - location, location - min_start) ./ (scale .* scale);
    sizes = select_rule_sizes(width .* (slope + 1 ./ scale + 2), cols(nodes));
  }
  vector[n] min_time = max_time - ndt_range, scaled_time = max_time ./ (boundary .* boundary);
  for (j in 1:n) {
    is_large_time[j] = ndt_range[j] == 0 || scaled_time[j] >= 0.5 && min_time[j] >= ndt_range[j];
    // The images cancel more at large times or near the boundary, so more of them are needed.
    log_precision[j] = scaled_time[j] < 0.5 && start[j] > 0.2 ? 10 : 30;
  }
  (indices, small_count) = partition_indices(is_large_time, 1);
  if (small_count > 0) {
    array[small_count] int j = indices[1:small_count], start_sizes = sizes[j];
    result[j] = wiener_log_interval_probability(
        min_time[j], max_time[j], drift[j], boundary[j], variance[j], log_precision[j], start_sizes,
        compute_start_nodes(min_start[j], width[j], start_sizes, nodes),
        concatenate_rules(weights, start_sizes)) - log(ndt_range[j]);
  }
  if (small_count < n) {
    array[n - small_count] int j = indices[(small_count + 1):n], start_sizes = sizes[j];
    result[j] = product_rule_log_density(
        min_time[j], drift[j], boundary[j], variance[j], ndt_range[j], start_sizes,
        compute_start_nodes(min_start[j], width[j], start_sizes, nodes), nodes, weights);
  }
  return max(start_range) > 0 ? result + log(width ./ start_range) : result;
}

/** wiener_response_probability, averaged over a uniform starting point by rules of `sizes`. */
vector start_averaged_response_probability(vector time, vector drift, vector boundary, vector start,
                                           vector variance, vector start_range, array[] int sizes,
                                           data matrix nodes, data matrix weights) {
  array[sum(sizes)] int j = segment_indices(sizes);
  int m = size(j);
  vector[m] probability = wiener_response_probability(
      drift[j], linspaced_int_array(m, 1, m), time[j], boundary[j],
      compute_start_nodes(fma(-0.5, start_range, start), start_range, sizes, nodes), variance[j]);
  return segment_sums(concatenate_rules(weights, sizes), probability, sizes);
}

/** wiener_response_probability, averaged over the starting point and the non-decision time. */
vector full_wiener_response_probability(vector max_time, vector drift, vector boundary,
                                        vector start, vector variance, vector start_range,
                                        vector ndt_range, data matrix nodes, data matrix weights) {
  int n = rows(max_time);
  vector[n] width = fmin(ndt_range, max_time);
  vector[n] min_time = max_time - width;
  array[n] int time_sizes = select_rule_sizes(
      width .* (tail_decay_rate(drift, boundary) + 14 ./ max_time), cols(nodes));
  array[n] int start_sizes = select_rule_sizes(
      start_range .* (3 + 2 * boundary .* (abs(drift) + inv_sqrt(max_time))), cols(nodes));
  for (j in 1:n) {
    // At large times the probability is near 1, and two nodes are enough.
    if (min_time[j] > 0.5 * square(boundary[j])) {
      time_sizes[j] = min(time_sizes[j], 2);
      start_sizes[j] = start_range[j] < 0.5 ? min(start_sizes[j], 2) : start_sizes[j];
    }
  }
  array[sum(time_sizes)] int j = segment_indices(time_sizes);
  vector[sum(time_sizes)] probability = start_averaged_response_probability(
      fma(width[j], concatenate_rules(nodes, time_sizes), min_time[j]), drift[j], boundary[j],
      start[j], variance[j], start_range[j], start_sizes[j], nodes, weights);
  vector[n] result = segment_sums(concatenate_rules(weights, time_sizes), probability, time_sizes);
  return max(ndt_range) == 0 ? result : result .* width ./ ndt_range;
}
