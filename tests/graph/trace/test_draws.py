"""A compiled function draws what the same calls draw eagerly."""

import pytest
from support.differential import assert_matches

import mpishard as ms

pytestmark = pytest.mark.spmd(2, algorithms=[""], real=False)


def noise(rng, x):
    rng.random(3)  # Unused, but it takes its turn.
    x += rng.normal(x, 2)
    weak = x.astype("f4") * rng.random()  # One value is a Python number, and widens nothing.
    return rng.random(x.shape) - rng.random(x.shape), rng.permutation(x), rng.choice(x, 2), weak


def captured(wrap):
    rng, x = ms.random.default_rng(1), ms.zeros(7)
    step = wrap(lambda: noise(rng, x))
    start = rng.state
    found = [step(), rng.random(2), step()]
    rng.state = start
    return [*found, step()], rng.state


def passed(wrap):
    first, second, x, step = *ms.random.default_rng(1).spawn(2), ms.zeros(7), wrap(noise)
    return [step(rng, x) for rng in (first, second, first)], (first.state, second.state)


def shared(wrap):
    found, step = [], wrap(lambda x: noise(ms.random, x))
    for seed in (1, 2):
        ms.random.seed(seed)
        found += [step(ms.zeros(7)), step(ms.zeros(7))]
    return found, ms.random.get_state()


def made_inside(wrap):
    step = wrap(lambda x, seed: noise(ms.random.default_rng(seed), x))
    return [step(ms.zeros(7), seed) for seed in (1, 1, 2)], None


def gathered(found):
    return (
        found.gather() if isinstance(found, ms.ShardedArray) else type(found)(map(gathered, found))
    )


@pytest.mark.parametrize("story", [captured, passed, shared, made_inside])
def test_draws_and_states_are_the_eager_ones(story):
    (found, state), (wanted, wanted_state) = story(ms.jit), story(lambda function: function)
    assert_matches(found, gathered(wanted))
    assert state == wanted_state


def test_a_generator_without_a_seed_gets_a_new_one_at_each_call():
    draw = ms.jit(lambda: ms.random.default_rng().random(4))
    assert (draw().gather() != draw().gather()).all()


def test_the_state_is_not_known_while_tracing():
    rng = ms.random.default_rng(0)
    with pytest.raises(TypeError, match="under jit"):
        ms.jit(lambda: rng.spawn(1)).lower()
