import json
from pathlib import Path

import numpy as np
import pytest

from stream_app import Moments, latent_weights, rank_for
from stream_app.errors import InputError
from tests.model.traffic import pages_of

CASES = {
    case["name"]: case for case in json.loads(Path(__file__).with_name("moments_vectors.json").read_text())["cases"]
}
FIGURES = ("weight", "mean_r", "var_r", "rate", "cov_xx", "cov_xr")


def indicators(pages, dim):
    return np.array([[line in page for line in range(dim)] for page in pages], float).reshape(-1, dim)


def one_at_a_time(moments, pages, rewards):
    for x, r in zip(indicators(pages, moments.dim), rewards, strict=True):
        moments.push(x, r)


def in_batches(moments, pages, rewards):
    for start in range(0, len(pages), 77):
        moments.push_many(indicators(pages[start : start + 77], moments.dim), rewards[start : start + 77])


def as_indexes(moments, pages, rewards):
    padded = np.array([[*page, *[-1] * (20 - len(page))] for page in pages], int).reshape(-1, 20)
    for start in range(0, len(pages), 77):
        moments.push_pages(padded[start : start + 77], rewards[start : start + 77])


def assert_near(found, expected, tolerance):
    assert np.abs(np.asarray(found) - expected).max() <= tolerance * np.abs(expected).max()


def assert_equal_moments(found, expected):
    for figure in FIGURES:
        assert_near(getattr(found, figure), getattr(expected, figure), 1e-12)


def filled(pages, rewards, dim, bleed=1.0):
    moments = Moments(dim, bleed)
    moments.push_pages(pages, rewards)
    return moments


@pytest.mark.parametrize("push", [one_at_a_time, in_batches, as_indexes])
@pytest.mark.parametrize("name", CASES)
def test_matches_the_reference(name, push):
    case = CASES[name]
    moments = Moments(case["dim"], case["bleed"])
    push(moments, case["pages"], case["rewards"])
    for figure in FIGURES:
        assert_near(getattr(moments, figure), case[figure], 1e-8 if "offset" in name else 1e-11)
    assert rank_for(moments.weight, moments.dim) == case["rank"]
    # The reference's own weights depend on the reward's unit. Ours scale with it.
    for components, weights in CASES[case.get("scaled_copy_of", name)]["weights_by_components"].items():
        expected = np.array(weights) * case.get("reward_scale", 1)
        assert_near(latent_weights(moments.cov_xx, moments.cov_xr, int(components)), expected, 1e-6)


def test_merged_equals_whole():
    rng = np.random.default_rng(1)
    pages, rewards = pages_of(rng, 500, 9, 3), rng.normal(5, 2, 500)
    merged = Moments(9, 1)
    for part in (slice(0, 0), slice(0, 1), slice(1, 320), slice(320, 500)):
        merged.merge(filled(pages[part], rewards[part], 9))
    assert_equal_moments(merged, filled(pages, rewards, 9))


def test_grown_equals_always_that_wide():
    rng = np.random.default_rng(2)
    pages, rewards = np.vstack([pages_of(rng, 200, 4, 2), pages_of(rng, 200, 7, 2)]), rng.random(400)
    grown = filled(pages[:200], rewards[:200], 4, 0.99)
    grown.grow(3)
    grown.push_pages(pages[200:], rewards[200:])
    assert_equal_moments(grown, filled(pages, rewards, 7, 0.99))


def test_a_long_batch_equals_its_pages():
    rng = np.random.default_rng(3)
    pages, rewards = pages_of(rng, 10_000, 5, 2), rng.random(10_000)
    moments = Moments(5, 0.9995)
    moments.push_many(indicators(pages.tolist(), 5), rewards)
    assert_equal_moments(moments, filled(pages, rewards, 5, 0.9995))


@pytest.mark.parametrize(
    "misuse",
    [
        lambda m: m.push([1, 0], float("nan")),
        lambda m: m.push([1, float("inf")], 1),
        lambda m: m.push([1, 0, 0], 1),
        lambda m: m.push_many([[1, 0]] * 5_000, [1] * 4_999 + [float("nan")]),
        lambda m: m.push_many([[1, 0]], [1, 2]),
        lambda m: m.push_pages(np.array([[2]]), [1]),
        lambda m: m.push_pages(np.array([[0]]), [float("inf")]),
        lambda m: m.merge(Moments(3)),
        lambda m: m.grow(-1),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(misuse):
    moments, untouched = (filled(np.array([[0], [1]]), [1, 3], 2) for _ in range(2))
    with pytest.raises(InputError):
        misuse(moments)
    assert_equal_moments(moments, untouched)


@pytest.mark.parametrize("unit", [1e-150, 1e-9, 1e15, -3])
def test_weights_scale_with_the_reward(unit):
    rng = np.random.default_rng(4)
    pages, rewards = pages_of(rng, 400, 10, 3), rng.random(400)
    usual, scaled = filled(pages, rewards, 10), filled(pages, rewards * unit, 10)
    assert_near(
        latent_weights(scaled.cov_xx, scaled.cov_xr, 5), unit * latent_weights(usual.cov_xx, usual.cov_xr, 5), 1e-9
    )


def test_rounding_does_not_grow_with_the_rank_on_unevenly_shown_lines():
    rng = np.random.default_rng(5)
    pages = (rng.gumbel(size=(5_000, 300)) - 1.5 * np.log(np.arange(1, 301))).argsort(axis=1)[:, -5:]
    rewards, order = rng.random(5_000), rng.permutation(5_000)
    one, other = filled(pages, rewards, 300), filled(pages[order], rewards[order], 300)
    assert_near(latent_weights(one.cov_xx, one.cov_xr, 24), latent_weights(other.cov_xx, other.cov_xr, 24), 1e-9)


def test_the_solve_refuses_shapes_that_do_not_fit():
    with pytest.raises(InputError, match="shape"):
        latent_weights(np.eye(3), [1, 2], 1)


@pytest.mark.parametrize(("lines", "kind"), [(128, np.int8), (182, np.int16), (183, np.int16), (300, np.int64)])
def test_pages_of_any_integer_type_count_as_their_rows(lines, kind):
    pages = np.array([[0, lines - 1], [lines - 2, lines - 1], [3, -1]], kind)
    sparse, dense = Moments(lines), Moments(lines)
    sparse.push_pages(pages, [1, 0, 2])
    dense.push_many((pages[:, :, None] == np.arange(lines)).any(axis=1), [1, 0, 2])
    assert abs(sparse.cov_xx - dense.cov_xx).max() < 1e-12
