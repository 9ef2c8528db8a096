// The first-passage time density of the Wiener diffusion model, with a diffusion constant of 1, by
// the small-time and large-time series (Navarro & Fuss, 2009). Both series are for zero drift and a
// boundary separation of 1, and are truncated at a relative error of about 1e-8.

/** The log density by the small-time series, for `time` below 0.2. */
vector small_time_log_density(vector time, array[] int process, vector start) {
  int n = rows(time);
  vector[rows(start)] coefficient = start / sqrt(2 * pi());
  vector[n] inverse_sqrt_time = inv_sqrt(time);
  vector[n] inverse_time = inverse_sqrt_time .* inverse_sqrt_time;
  vector[n] series = coefficient[process];
  series = fma((coefficient - sqrt(2 / pi()))[process],
               exp(fma(2, start, -2)[process] .* inverse_time), series);
  series = fma((coefficient + sqrt(2 / pi()))[process],
               exp(fma(-2, start, -2)[process] .* inverse_time), series);
  return fma((-0.5 * (start .* start))[process], inverse_time,
             log(series .* inverse_time .* inverse_sqrt_time));
}

/** The log density by the large-time series, for `time` from 0.2. */
vector large_time_log_density(vector time, array[] int process, vector start) {
  // Term k is negligible from max_time[k] on.
  array[4] real max_time = {positive_infinity(), positive_infinity(), 0.53, 0.3};
  vector[rows(start)] twice_cosine = 2 * cos(pi() * start);
  vector[rows(start)] previous_sine = zeros_vector(rows(start)), sine = pi() * sin(pi() * start);
  vector[rows(time)] series = sine[process];
  array[rows(time)] int indices;
  int n;
  for (k in 2:4) {
    (previous_sine, sine) = (sine, twice_cosine .* sine - previous_sine);  // Chebyshev recurrence
    (indices, n) = partition_indices(time, max_time[k]);
    array[n] int j = indices[1:n];
    series[j] = fma((k * sine)[process[j]], exp((1 - k * k) * square(pi()) / 2 * time[j]),
                    series[j]);
  }
  return fma(-square(pi()) / 2, time, log(series));
}

/**
 * Log density of first passage at the lower boundary. Each cell has a drift rate and a process, and
 * each process has a value of the other parameters.
 *
 * @param time Decision times, which are positive
 * @param cell The cell index of each time
 * @param drift Mean drift rate, towards the upper boundary
 * @param process_of_cell The process index of each cell
 * @param boundary Boundary separation
 * @param start Starting point, as a proportion of the boundary separation
 * @param variance Across-trial variance of the drift rate
 */
vector wiener_log_density(vector time, array[] int cell, vector drift, array[] int process_of_cell,
                          vector boundary, vector start, vector variance) {
  int n = rows(time), C = rows(drift), small_count;
  array[n] int indices, process = process_of_cell[cell];
  vector[rows(start)] squared_boundary = boundary .* boundary;
  vector[n] scaled_time = time ./ squared_boundary[process], result;
  (indices, small_count) = partition_indices(scaled_time, 0.2);
  array[small_count] int small = indices[1:small_count];
  array[n - small_count] int large = indices[(small_count + 1):n];
  result[small] = small_time_log_density(scaled_time[small], process[small], start);
  result[large] = large_time_log_density(scaled_time[large], process[large], start);

  // Drift multiplies the density by exp(-(intercept + decay_rate * time) / variance_ratio).
  vector[C] decay_rate = 0.5 * (drift .* drift), distance = (boundary .* start)[process_of_cell];
  vector[C] log_time_scale = log(squared_boundary)[process_of_cell];
  if (n == 0 || max(variance) == 0) {
    return result - fma(decay_rate[cell], time, fma(drift, distance, log_time_scale)[cell]);
  }
  vector[C] intercept = distance .* fma((-0.5 * variance)[process_of_cell], distance, drift);
  vector[n] variance_ratio = fma(variance[process], time, 1);
  return result - fma(decay_rate[cell], time, intercept[cell]) ./ variance_ratio
         - fma(0.5, log(variance_ratio), log_time_scale[cell]);
}
