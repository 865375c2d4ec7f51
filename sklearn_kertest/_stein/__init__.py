"""What the goodness-of-fit test makes of its target, its kernel and its rows."""
