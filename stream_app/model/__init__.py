"""The mathematics of one pool: observations in, records out. docs/how-it-works/methods.md has the equations.

`pool.PoolModel` is the way in. Below it, each package imports only from those listed before it:

1. `sums` keeps sufficient statistics of the windows.
2. `inference` turns them into a posterior of the lines' weights.
3. `decisions` says what is proved, and what traffic the proofs still need.
4. `publishing` writes the records.

Every number that the model assumes is in `priors`.
"""
