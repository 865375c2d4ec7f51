"""Quadratic forms and their null distributions: arrays in, arrays out."""
