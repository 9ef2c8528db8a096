# Prints rtdists' log density of each trial on standard input. diffusion_full.py runs this.
# rtdists takes the start and its range in the boundary's units, and t0 is its range's lower end.
density <- with(read.csv(file("stdin")), rtdists::ddiffusion(
  rt, ifelse(upper == 1, "upper", "lower"), a = boundary, v = drift, t0 = ndt - ndt_range / 2,
  z = bias * boundary, sz = start_range * boundary, sv = drift_sd, st0 = ndt_range, precision = 7))
cat(sprintf("%.10f", log(density)), sep = "\n")
