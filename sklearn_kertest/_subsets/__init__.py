"""Single columns and pairs of columns, as candidates of a search."""
