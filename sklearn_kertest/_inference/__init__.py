"""From a problem to its result: statistics, resampling and analytic tails."""
