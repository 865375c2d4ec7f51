"""Kernel matrices and their quadratic forms: arrays in, arrays out."""
