"""Reading what users pass: frames, the columns of X, responses, labels and grids."""
