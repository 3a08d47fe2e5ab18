"""From samples to QDQ graphs: calibration, the lock, equalisation and bias correction."""
