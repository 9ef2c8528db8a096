// Evaluates the package's Stan densities and distribution functions at given values.
functions {
  #include choice.stan
}
data {
  int n, is_lba;
  vector[n] rt, rate, contaminant_density;
  array[n] int upper_response;
  array[n, 8] real process;
  int max_node_count;
  matrix[max_node_count, max_node_count] nodes, weights;
}
generated quantities {
  vector[n] log_density, cdf;
  for (j in 1:n) {  // one at a time, since a call cannot mix zero and positive ranges
    vector[1] drift = [process[j, 1]]';
    array[7] vector[1] trial_process;
    trial_process[:, 1] = process[j, 2:];
    log_density[j:j] = contaminated_log_density(
        choice_log_density(rt[j:j], {1}, drift, {1}, upper_response[j:j], trial_process, is_lba,
                           nodes, weights),
        {1}, rate[j:j], contaminant_density[j:j]);
    cdf[j:j] = response_probability(rt[j:j], drift, {1}, trial_process, is_lba, nodes, weights);
  }
}
