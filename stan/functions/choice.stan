#include vectorization.stan
#include wiener.stan
#include wiener_cdf.stan
#include wiener_ranges.stan
#include lba.stan

// The likelihood of either choice model, with contaminants and truncation.
//
// `process` holds a vector each for boundary, ndt, bias, drift_sd, start_range, ndt_range and
// urgency. Drift is separate, because items give one process hundreds of drift rates.
// `is_lba` is 1 for the linear ballistic accumulator and 0 for the diffusion model.
// `nodes` and `weights` are the quadrature tables of wiener_ranges.stan.

/**
 * The minimum non-decision time of each process. It is infinite where the parameters are invalid,
 * as an identity link allows, so that every response time has zero density.
 */
vector minimum_ndt(array[] vector process, int is_lba) {
  int n = rows(process[1]);
  vector[n] boundary = process[1], bias = process[3], start_range = process[5];
  vector[n] result = max(process[6]) == 0 ? process[2] : fma(-0.5, process[6], process[2]);
  for (j in 1:n) {
    if (!(boundary[j] > 0 && bias[j] > 0 && bias[j] < 1)
        || !is_lba && start_range[j] > 0 && start_range[j] >= 2 * fmin(bias[j], 1 - bias[j])) {
      result[j] = positive_infinity();
    }
  }
  return result;
}

/**
 * Log density of response times. The times of one `cell` share a drift rate and a process.
 * Here a process is listed once for each response, which `upper_response` gives.
 */
vector choice_log_density(data vector rt, array[] int cell, vector drift,
                          array[] int process_of_cell, array[] int upper_response,
                          array[] vector process, int is_lba,
                          data matrix nodes, data matrix weights) {
  int T = rows(rt), S = size(upper_response), invalid_count;
  array[T] int indices;
  vector[T] time = rt - minimum_ndt(process, is_lba)[process_of_cell[cell]], result;
  (indices, invalid_count) = partition_indices(time, 1e-100);
  result[indices[1:invalid_count]] = rep_vector(negative_infinity(), invalid_count);
  if (invalid_count == T) {
    return result;
  }
  array[T - invalid_count] int j = indices[(invalid_count + 1):T], c = cell[j];

  // The upper response is the lower response of the reflected process.
  vector[rows(drift)] signed_drift = (1 - 2 * to_vector(upper_response))[process_of_cell] .* drift;
  vector[S] start = fma(1 - 2 * to_vector(upper_response), process[3], to_vector(upper_response));
  vector[S] boundary = process[1], drift_sd = process[4];
  vector[S] start_range = process[5], ndt_range = process[6], urgency = process[7];
  if (is_lba) {
    array[rows(drift)] int p = process_of_cell;
    result[j] = lba_log_density(
        time[j], c, fma(-0.5, signed_drift, urgency[p]) ./ drift_sd[p],
        (boundary .* start ./ drift_sd)[p], fma(0.5, signed_drift, urgency[p]) ./ drift_sd[p],
        (boundary .* (1 - start) ./ drift_sd)[p], (start_range ./ drift_sd)[p]);
  } else if (max(start_range) == 0 && max(ndt_range) == 0) {
    result[j] = wiener_log_density(time[j], c, signed_drift, process_of_cell, boundary, start,
                                   drift_sd .* drift_sd);
  } else {
    array[size(j)] int p = process_of_cell[c];
    result[j] = full_wiener_log_density(
        time[j], signed_drift[c], boundary[p], start[p], (drift_sd .* drift_sd)[p], start_range[p],
        ndt_range[p], nodes, weights);
  }
  return result;
}

/**
 * The probability of either response at each drift rate, by the time `rt` of its process.
 * That time may be infinite.
 */
vector response_probability(data vector rt, vector drift, array[] int process_of_drift,
                            array[] vector process, int is_lba,
                            data matrix nodes, data matrix weights) {
  int S = rows(rt), n = 0;
  vector[S] time = rt - minimum_ndt(process, is_lba);
  vector[rows(drift)] result;
  array[rows(drift)] int indices;
  for (k in 1:rows(drift)) {
    real decision_time = time[process_of_drift[k]];
    if (decision_time > 0 && !is_inf(decision_time)) {
      n += 1;
      indices[n] = k;
    } else {
      result[k] = decision_time > 0;
    }
  }
  if (n == 0) {
    return result;
  }
  array[n] int j = indices[1:n], p = process_of_drift[j];
  vector[S] boundary = process[1], bias = process[3], drift_sd = process[4];
  vector[S] start_range = process[5], ndt_range = process[6], urgency = process[7];
  if (is_lba) {
    vector[n] scaled_range = (start_range ./ drift_sd)[p];
    result[j] = 1 - lba_survival(time[p], fma(-0.5, drift[j], urgency[p]) ./ drift_sd[p],
                                 (boundary .* bias ./ drift_sd)[p], scaled_range)
                    .* lba_survival(time[p], fma(0.5, drift[j], urgency[p]) ./ drift_sd[p],
                                    (boundary .* (1 - bias) ./ drift_sd)[p], scaled_range);
  } else if (max(start_range) == 0 && max(ndt_range) == 0) {
    for (k in 1:S) {
      if (!(time[k] > 0) || is_inf(time[k])) {
        time[k] = 1;  // unused, but it would make the gradient NaN
      }
    }
    result[j] = wiener_response_probability(drift[j], p, time, boundary, bias,
                                            drift_sd .* drift_sd);
  } else {
    result[j] = full_wiener_response_probability(
        time[p], drift[j], boundary[p], bias[p], (drift_sd .* drift_sd)[p], start_range[p],
        ndt_range[p], nodes, weights);
  }
  return result;
}

/**
 * The log density of a mixture of the process and a contaminant distribution.
 *
 * @param process The process index of each trial
 * @param rate Each process's proportion of contaminants
 * @param contaminant_density At each trial
 */
vector contaminated_log_density(vector log_density, array[] int process, vector rate,
                                data vector contaminant_density) {
  if (max(rate) == 0) {
    return log_density;
  }
  return log(fma((1 - rate)[process], exp(log_density), rate[process] .* contaminant_density));
}

/**
 * The term that each drift rate adds to the log likelihood, to condition on a trial's being
 * recorded: as a response within the truncation bounds or, with `counts_misses`, as a miss.
 * The arguments after `p`, the process index of each drift rate, have a value for each process.
 *
 * @param limits The lower and upper truncation bounds, and the deadline
 * @param contaminant_probability Of a time within the bounds, and of a time past the deadline
 * @param rate Proportion of contaminants
 * @param lapse Proportion of trials with no response for a reason other than the deadline
 */
vector truncation_log_adjustment(data vector response_count, data vector miss_count, vector drift,
                                 array[] int p, data array[] vector limits,
                                 data array[] vector contaminant_probability,
                                 array[] vector process, vector rate, vector lapse,
                                 int counts_misses, int is_lba,
                                 data matrix nodes, data matrix weights) {
  int n = rows(drift);
  vector[rows(rate)] ndt = minimum_ndt(process, is_lba);
  vector[n] process_weight = (1 - rate)[p], result;
  vector[n] p_within = response_probability(limits[2], drift, p, process, is_lba, nodes, weights)
                       - response_probability(limits[1], drift, p, process, is_lba, nodes, weights);
  p_within = fma(process_weight, p_within, (rate .* contaminant_probability[1])[p]);
  if (counts_misses) {
    vector[n] p_late = fdim(
        1, response_probability(limits[3], drift, p, process, is_lba, nodes, weights));
    p_late = fma(process_weight, p_late, (rate .* contaminant_probability[2])[p]);
    vector[n] p_no_lapse = (1 - lapse)[p], p_miss = fma(p_no_lapse, p_late, lapse[p]);
    result = response_count .* log1m(lapse)[p] + miss_count .* log(p_miss)
             - (response_count + miss_count) .* log(fma(p_no_lapse, p_within, p_miss));
  } else {
    result = -response_count .* safe_log(p_within, 0);
  }
  for (j in 1:n) {
    if (is_inf(ndt[p[j]]) || p_within[j] < 1e-12) {  // a smaller difference is rounding error
      result[j] = negative_infinity();
    }
  }
  return result;
}
