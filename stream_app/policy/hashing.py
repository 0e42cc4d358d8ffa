"""A visitor's luck, as docs/reference/policy.md specifies it."""

from zlib import crc32

ROLLS = 2**32
# Those of MurmurHash3's last step.
FIRST, SECOND = 0x85EBCA6B, 0xC2B2AE35
# The same in every pool, so that they all hold out the same visitors.
OVERALL_SEED = 0
_MASK = ROLLS - 1


def mix(one: int, other: int) -> int:
    """32 bits that look random."""
    bits = (one ^ other) * FIRST & _MASK
    return (bits ^ bits >> 16) * SECOND & _MASK


def key_of(visitor: str, seed: int) -> int:
    return mix(crc32(visitor.encode(errors="surrogatepass")), seed)


def is_held_out(key: int, seed: int, share: float) -> bool:
    return mix(key, seed) < share * ROLLS


def in_overall_holdout(visitor: str, share: float) -> bool:
    return is_held_out(key_of(visitor, OVERALL_SEED), OVERALL_SEED, share)
