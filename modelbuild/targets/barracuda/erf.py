"""Abramowitz and Stegun's formula 7.1.26, which is Barracuda's Erf: for x >= 0, `1 - t * P(t) * exp(-x * x)`."""

ERF_SCALE = 0.3275911  # t is 1 / (1 + ERF_SCALE * x)
ERF_POLYNOMIAL = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)  # highest power first
