"""The mathematics of a pool: arrays in, arrays out."""
