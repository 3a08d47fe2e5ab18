"""From samples and a float graph to a QDQ graph: calibration, the lock, equalisation and rounding."""
