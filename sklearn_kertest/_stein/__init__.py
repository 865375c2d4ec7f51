"""What the goodness-of-fit test makes of its target and its kernel."""
