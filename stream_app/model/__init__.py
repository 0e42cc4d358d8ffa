"""The mathematics of a pool: arrays in, arrays out. docs/model.md gives the method in words.

`pool` takes observations and keeps their sums in a `ledger`. A snapshot reads the sums as `evidence`, and the
`adaptive` model takes it from there in named steps. Every number that it assumes is in `priors`.
"""
