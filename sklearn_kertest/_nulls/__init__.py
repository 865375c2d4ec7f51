"""Units, models of the response, schemes of resampling, and the choice among them."""
