// The seven-parameter likelihood, by this project's functions or by Stan's own.
functions {
  #include choice.stan

  vector log_densities(int tool, data vector rt, array[] int cell_start, array[] int upper_response,
                       array[] vector theta, data matrix nodes, data matrix weights) {
    vector[rows(rt)] result = zeros_vector(rows(rt));
    int C = size(theta);
    if (tool == 1) {
      array[8] vector[C] process = rep_array(zeros_vector(C), 8);
      array[C] int sizes;
      for (c in 1:C) {
        process[1:7, c] = to_array_1d(theta[c]);
        sizes[c] = cell_start[c + 1] - cell_start[c];
      }
      result = choice_log_density(rt, segment_indices(sizes), process[1],
                                  linspaced_int_array(C, 1, C), upper_response, process[2:], 0,
                                  nodes, weights);
    } else if (tool == 2) {
      for (c in 1:C) {
        // Stan's is the upper boundary's density, and takes the shortest non-decision time.
        vector[7] p = theta[c];
        real drift = upper_response[c] ? p[1] : -p[1];
        real start = upper_response[c] ? p[4] : 1 - p[4];
        real min_ndt = p[3] - p[7] / 2;
        for (j in cell_start[c]:(cell_start[c + 1] - 1)) {
          result[j] = wiener_lpdf(rt[j] | p[2], min_ndt, start, drift, p[5], p[6], p[7]);
        }
      }
    }
    return result;
  }
}
data {
  int<lower=0, upper=2> tool;  // the baseline (no density), trialwise, or wiener_lpdf
  int<lower=0, upper=1> differentiate;
  int<lower=1> C, T, max_node_count;
  array[C + 1] int cell_start;
  array[C] int upper_response;
  vector[T] rt;
  matrix[max_node_count, max_node_count] nodes, weights;
}
parameters {
  array[C] vector[7] theta;
}
model {
  if (differentiate) {
    target += log_densities(tool, rt, cell_start, upper_response, theta, nodes, weights);
  }
}
generated quantities {
  vector[T] log_density
      = log_densities(tool, rt, cell_start, upper_response, theta, nodes, weights);
}
