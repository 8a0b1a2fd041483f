"""The rules of keys, sorting and collectives: against the CPU, and against legal and wrong answers."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax, random
from jax.extend.random import define_prng_impl, threefry2x32_p

from jax_conformance import Harness, Spec, dtypes, oracle_for
from jax_conformance.harness.judging.oracle import judge
from jax_conformance.harness.semantics import keys
from jax_conformance.harness.semantics.equations import evaluate, oracle_of, right_results
from jax_conformance.harness.semantics.graph import graph_of, on_host
from jax_conformance.harness.semantics.rule import Unjudged
from jax_conformance.harness.semantics.rules.generators import GENERATORS, KEY_WORDS

RNG = np.random.default_rng(0)
WHOLE = RNG.integers(-9, 9, (16, 8)).astype(np.float32)
AWKWARD = RNG.choice([0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, -np.nan, 1e-40, 2e-40], (9, 12)).astype("f4")
TAME = np.where(np.isnan(AWKWARD), 2, AWKWARD)
PLACES = np.indices(AWKWARD.shape, np.int32)[1]


def on_rules(fn, *args):
    return evaluate(graph_of(jax.make_jaxpr(fn)(*args)), list(map(on_host, args)))


def assert_agrees(fn, *args):
    observed = map(on_host, jax.tree.leaves(jax.jit(fn)(*args)))
    for right, got in zip(on_rules(fn, *args), observed, strict=True):
        np.testing.assert_array_equal(keys.unwrap(right), dtypes.widen(keys.unwrap(got)), strict=True)


def last_equation(fn, *args):
    return graph_of(jax.make_jaxpr(fn)(*args)).equations[-1]


def failing(fn, *args, results=None):
    """The checks that fail for `results`, by default the CPU's, where `fn` is one equation."""
    equation = last_equation(fn, *args)
    oracle, specs = oracle_of(equation), [Spec(each.dtype_name, each.shape) for each in equation.outputs]
    harness = Harness(fn=fn, inputs={"given": lambda rng: args}, check=oracle.check, returns=specs)
    if oracle.tolerance is not None:
        harness = Harness(**vars(harness) | {"reference": oracle.reference, "tolerance": oracle.tolerance})
    outputs = jax.tree.map(np.asarray, jax.jit(fn)(*args) if results is None else results)
    with np.errstate(all="ignore"):
        return {each.check for each in judge(harness, "float32", args, outputs) if not each.ok}


def key_data(impl, *batch):
    return RNG.integers(0, 1 << 32, (*batch, KEY_WORDS[impl]), np.uint32)


@pytest.mark.parametrize(
    ("impl", "partitionable"),
    [*((impl, True) for impl in (*GENERATORS, "rbg")), ("threefry2x32", False), ("rbg", False)],
)
def test_batches_of_keys(impl, partitionable):
    def fn(data, seeds):
        made = random.wrap_key_data(data, impl=impl)
        results = [
            jax.vmap(partial(random.key, impl=impl))(seeds),
            jax.vmap(lambda key: random.key_data(random.split(random.clone(key), (3, 1))))(made),
            jax.vmap(jax.vmap(random.fold_in, (None, 0)), (0, None))(made, seeds),
        ]
        if impl in GENERATORS:
            results.append(jax.vmap(lambda key: random.bits(key, (3,), "uint64"))(made))
        return results

    with jax.threefry_partitionable(partitionable), jax.enable_x64():
        assert_agrees(fn, key_data(impl, 2), np.array([-1, 2**40, 7]))


@pytest.mark.parametrize("partitionable", [True, False])
@pytest.mark.parametrize(("dtype", "shape"), [("uint8", (3, 3)), ("uint16", ()), ("uint32", (2, 0))])
def test_narrow_scalar_and_empty_draws(dtype, shape, partitionable):
    with jax.threefry_partitionable(partitionable):
        draw = jax.vmap(lambda data: random.bits(random.wrap_key_data(data), shape, dtype))
        assert_agrees(draw, key_data("threefry2x32", 3))


@pytest.mark.skipif(jax.__version_info__ < (0, 12), reason="num_streams is new in JAX 0.12")
@pytest.mark.parametrize(
    ("impl", "partitionable", "dtype", "count"),
    [
        ("philox4x32", True, "uint8", 2),
        ("philox2x32", True, "uint64", 2),
        ("threefry2x32", False, "uint32", 4),
    ],
)
def test_several_streams(impl, partitionable, dtype, count):
    def draw(data):
        return random.bits(random.wrap_key_data(data, impl=impl), (3,), dtype, num_streams=count)

    with jax.threefry_partitionable(partitionable), jax.enable_x64():
        assert_agrees(jax.vmap(draw), key_data(impl, 2))


def test_the_block_function_broadcasts():
    words = [RNG.integers(0, 1 << 32, shape, np.uint32) for shape in [(3, 1), (3, 1), (1, 2), (1, 2)]]
    assert_agrees(threefry2x32_p.bind, *words)


@pytest.mark.parametrize(
    ("impl", "fn"), [("rbg", partial(random.bits, shape=(3,))), ("unsafe_rbg", partial(random.split, num=3))]
)
def test_what_the_backend_defines_is_masked(impl, fn):
    key = random.key(1, impl=impl)
    (result,) = right_results(last_equation(fn, key), [on_host(key)])
    assert result.shape == (3,)
    assert keys.unwrap(np.ma.getmask(result)).view(bool).all()


def test_an_unknown_generator_is_not_judged():
    impl = define_prng_impl(
        key_shape=(1,),
        seed=lambda seed: jnp.zeros(1, "uint32"),
        split=lambda key, shape: jnp.zeros((*shape, 1), "uint32"),
        random_bits=lambda key, width, shape: jnp.zeros(shape, "uint32"),
        fold_in=lambda key, data: key,
    )
    with pytest.raises(Unjudged, match="has no reference"):
        on_rules(lambda data: random.bits(random.wrap_key_data(data, impl=impl)), np.zeros(1, np.uint32))


def test_a_state_must_advance_and_a_draw_must_stay_in_range():
    state, generate = key_data("rbg"), partial(lax.rng_bit_generator, shape=(3,))
    assert not failing(generate, state)
    assert not failing(partial(lax.rng_bit_generator, shape=(0,)), state)
    assert failing(generate, state, results=(state, state[:3])) == {"state-changes"}
    uniform, low, high = partial(lax.rng_uniform, shape=(2,)), np.float32(1), np.float32(2)
    assert not failing(uniform, low, high)
    assert not failing(uniform, high, low)
    assert failing(uniform, low, high, results=np.array([low, high])) == {"range"}


def objections(fn, *args, spoil=lambda draws: draws):
    """The checks of the last equation's contract that the CPU's draws fail, once spoiled."""
    if not (check := oracle_of(last_equation(fn, *args)).check):
        pytest.skip("this JAX has no primitive for it")
    draws = spoil(on_host(jax.jit(fn)(*args)).copy())
    with np.errstate(all="ignore"):
        measures = check([dtypes.widen(on_host(each)) for each in args], dtypes.widen(draws))
        return {each.check for each in measures if not each.ok}


def drawing(name, dtype="float32"):
    return random.poisson if name == "poisson" else partial(getattr(random, name), dtype=dtype)


def with_last(value):
    return lambda draws: np.append(draws[:-1], np.array(value, draws.dtype))


KEY, MANY = random.key(0), 50_000
REJECTING = ["gamma", "loggamma", "poisson"]


@pytest.mark.parametrize("dtype", dtypes.FLOAT)
@pytest.mark.parametrize("name", ["gamma", "loggamma"])
def test_the_gamma_draws_of_the_cpu_pass_at_every_shape(name, dtype):
    sizes = [
        -1,
        0,
        np.nan,
        np.inf,
        dtypes.tiny(dtype),
        1e-20,
        1e-3,
        0.1,
        1,
        5,
        1e4,
        1e8,
        1e20,
        dtypes.huge(dtype),
    ]
    with jax.enable_x64():
        sampler = jax.jit(drawing(name, dtype))
        for size in sizes:
            assert not objections(sampler, KEY, dtypes.cast(np.full(5000, size), dtype)), size


@pytest.mark.parametrize("name", REJECTING)
@pytest.mark.parametrize("shape", [(), (0,), (7,), (50, 100)])
def test_each_draw_has_its_own_parameter(name, shape):
    sizes = np.resize(np.float32([3, -1, 0, 1e-30, 1e-3, 0.5, 20, 1e4, np.nan]), shape)
    assert not objections(drawing(name), KEY, sizes)
    if sizes.size > 1:
        assert "outliers" in objections(drawing(name), KEY, sizes, spoil=lambda draws: np.roll(draws, 1))


@pytest.mark.parametrize("name", REJECTING)
def test_draws_of_another_distribution_fail(name):
    sizes = np.random.default_rng(0).uniform(0.5, 3, MANY).astype(np.float32)
    sizes[-1] = 3
    fails = partial(objections, jax.jit(drawing(name)), KEY, sizes)
    larger = np.asarray(drawing(name)(KEY, sizes * 1.1))
    assert not fails()
    assert fails(spoil=np.zeros_like)
    assert "distribution" in fails(spoil=lambda draws: np.full_like(draws, draws.mean()))
    assert "distribution" in fails(spoil=lambda draws: larger)
    assert "distribution" in fails(spoil=lambda draws: np.roll(draws, 1))
    for impossible in {"gamma": [0, -1e-40, 80, np.nan], "loggamma": [-np.inf, 5], "poisson": [-1, 40]}[name]:
        assert fails(spoil=with_last(impossible)) == {"outliers"}


@pytest.mark.parametrize(
    ("name", "impl"), [("gamma", "threefry2x32"), ("loggamma", "unsafe_rbg"), ("poisson", "threefry2x32")]
)
def test_equal_keys_may_give_equal_draws(name, impl):
    batch, sizes = random.split(random.key(0, impl=impl), 2000), np.full((2000, 2), 2, np.float32)
    assert not objections(jax.vmap(drawing(name)), batch[np.arange(2000) % 3], sizes)
    assert not objections(jax.vmap(drawing(name)), batch, sizes)
    assert objections(jax.vmap(drawing(name)), batch, sizes, spoil=lambda draws: draws[np.arange(2000) % 3])


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_rng_uniform_must_fill_its_range(dtype):
    fails = partial(objections, partial(lax.rng_uniform, shape=(MANY,)), *np.array([0, 1024], dtype))
    assert not fails()
    for spoil in (np.zeros_like, lambda x: x * 0 + 500, lambda x: (x * 0.9).astype(dtype)):
        assert fails(spoil=spoil) == {"distribution"}


@pytest.mark.parametrize("dtype", dtypes.UNSIGNED)
@pytest.mark.parametrize("impl", ["rbg", "unsafe_rbg"])
def test_the_bits_of_the_backend_must_be_fair(impl, dtype):
    key = random.key(0, impl=impl)
    with jax.enable_x64():
        for shape in [(), (0,), (3,), (MANY,)]:
            assert not objections(partial(random.bits, shape=shape, dtype=dtype), key)
        draw = partial(random.bits, shape=(100,), dtype=dtype)
        assert "bit-counts" in objections(draw, key, spoil=lambda bits: bits | 1)
        # Each bit is set half of the time.
        small_and_large = np.full(100, np.iinfo(dtype).max // 50, dtype)
        small_and_large[::2] = ~small_and_large[::2]
        assert objections(draw, key, spoil=lambda _: small_and_large) == {"distribution"}
        same = jnp.broadcast_to(key, (50,))
        assert not objections(jax.vmap(draw), same, spoil=lambda bits: bits[np.zeros(50, int)])


def test_a_stuck_bit_of_rng_bit_generator_fails():
    state, generate = key_data("rbg"), partial(lax.rng_bit_generator, shape=(100,))
    after, bits = generate(state)
    assert failing(generate, state, results=(after, bits | 4)) == {"bit-counts"}


def test_the_children_of_an_unsafe_key_must_differ():
    key, folded = random.key(0, impl="unsafe_rbg"), jax.vmap(random.fold_in, (None, 0))
    for fn, args in [(partial(random.split, num=3), [key]), (folded, [key, np.uint32([0, 1, 2])])]:
        assert not objections(fn, *args)
        assert objections(fn, *args, spoil=lambda children: children[[0, 1, 1]]) == {"children"}
        assert objections(fn, *args, spoil=with_last(on_host(key))) == {"children"}
    assert not objections(folded, key, np.uint32([0, 1, 1]), spoil=lambda children: children[[0, 1, 1]])
    assert not objections(
        jax.vmap(random.split), jnp.stack([key, key]), spoil=lambda children: children[[0, 0]]
    )


@pytest.mark.parametrize("dtype", ["bool", "int4", "uint8", "bfloat16", "float8_e4m3fn", "complex64"])
def test_sorts_of_each_kind(dtype):
    x = WHOLE.astype(np.int8).astype(dtype)
    assert_agrees(lambda *args: lax.sort(args, dimension=0, num_keys=2), x, x[::-1], WHOLE)
    assert not failing(lambda *args: lax.sort(args, is_stable=False), x, WHOLE)
    # XLA refuses a top_k of int4 along the first axis.
    if dtype not in ("complex64", "int4"):
        assert_agrees(partial(lax.top_k, k=3, axis=0), x)


def test_keys_travel_as_a_payload():
    x, payload = np.array([2.0, 1.0, 1.0]), keys.wrap(key_data("rbg", 3), "rbg")
    oracle = oracle_for("sort", "float32", "key", dimension=0, is_stable=False, num_keys=1)
    assert np.ma.getdata(oracle.reference(x, payload)[1]).tobytes() == payload[[1, 2, 0]].tobytes()
    verdicts = [
        next(oracle.check((x, payload), (x[::-1], payload[order]))).ok for order in ([2, 1, 0], [0, 1, 2])
    ]
    assert verdicts == [True, False]


@pytest.mark.parametrize(
    "x", [AWKWARD, TAME, TAME[:, :0], np.abs(TAME)], ids=["nan", "zeros", "empty", "abs"]
)
def test_the_cpu_orders_awkward_values_legally(x):
    for is_stable in (True, False):
        sort = partial(lax.sort, is_stable=is_stable)
        assert not failing(sort, x)
        assert not failing(lambda *args, sort=sort: sort(args), x, PLACES[:, : x.shape[1]])
        assert not failing(lambda *args, sort=sort: sort(args, num_keys=2), x, x[::-1], x[:, ::-1])
    for k in {0, x.shape[1] // 2, x.shape[1]}:
        assert not failing(partial(lax.top_k, k=k), x)


def test_only_the_ties_of_an_unstable_sort_are_free():
    x, payload = np.array([3, 1, 1, 2], np.float32), np.arange(4, dtype=np.int32)

    def fails(order, is_stable):
        results = np.sort(x), np.array(order, np.int32)
        return failing(partial(lax.sort_key_val, is_stable=is_stable), x, payload, results=results)

    assert not fails([2, 1, 3, 0], False)
    assert fails([2, 1, 3, 0], True) == {"values-1"}
    assert fails([1, 1, 3, 0], False) == {"permutation"}
    assert fails([1, 2, 0, 3], False) == {"values-1", "permutation"}


def test_an_unstable_top_k_may_take_either_of_a_tie():
    oracle = oracle_for("top_k", "float32", k=2, axis=0, is_stable=False)
    x = np.array([1.0, 5.0, 1.0, 0.0])
    assert oracle.reference(x)[1].tolist() == [1, None]
    verdicts = [all(m.ok for m in oracle.check([x], [x[1:3], np.array([1, i])])) for i in range(4)]
    assert verdicts == [True, False, True, False]


@pytest.mark.parametrize("aggregate", [True, False])
@pytest.mark.parametrize("approximate", [lax.approx_max_k, lax.approx_min_k])
def test_the_approximate_top_k_of_the_cpu(approximate, aggregate):
    fn = partial(approximate, k=3, reduction_dimension=0, recall_target=0.8, aggregate_to_topk=aggregate)
    long = RNG.standard_normal((1500, 2)).astype(np.float32)
    assert not any(failing(fn, x) for x in (AWKWARD, TAME, long))
    assert_agrees(fn, long)


def test_an_approximate_top_k_may_miss_all_but_the_best():
    x = np.arange(9, dtype=np.float32)

    def fails(places, recall=0.95):
        results = x[places], np.array(places, np.int32)
        return failing(partial(lax.approx_max_k, k=3, recall_target=recall), x, results=results)

    assert not fails([8, 1, 0])
    assert fails([7, 6, 5]) == fails([8, 7, 5], recall=1.0) == {"missed"}
    assert fails([8, 6, 7]) == {"order"}
    assert fails([8, 8, 7]) == {"places-differ"}


GROUPS = {"axis_index_groups": [[3, 0], [1, 2]]}
ON_EACH_SHARD = {
    "psum": lambda x: [lax.psum(x, "y"), lax.psum(x[0, 0], ("y", "x"))[None], lax.psum(x, "y", **GROUPS)],
    "wrapping": lambda x: [lax.psum(x.astype(np.int8) * 13, "y")],
    "extremes": lambda x: [lax.pmax(x, "x"), lax.pmin(x, "y", **GROUPS)],
    "vmap": lambda x: [jax.vmap(lambda row: lax.psum(row, ("i", "y")), axis_name="i")(x)],
    "psum_scatter": lambda x: [
        lax.psum_scatter(x, ("y", "x"), scatter_dimension=1, tiled=True),
        lax.psum_scatter(x, "y", **GROUPS),
    ],
    "all_gather": lambda x: [
        lax.all_gather(x, ("y", "x"), axis=2),
        lax.all_gather(x, "y", axis=1, tiled=True, **GROUPS),
    ],
    "all_to_all": lambda x: [
        lax.all_to_all(x, ("x", "y"), 1, 0),
        lax.all_to_all(x, "y", 0, 1, tiled=True, **GROUPS),
        lax.all_to_all(x, "x", 0, 0),
    ],
    "ppermute": lambda x: [lax.ppermute(x, "y", [(0, 2), (3, 0)])],
    "axis_index": lambda x: [lax.axis_index(("y", "x"))[None]],
    "loop": lambda x: [lax.fori_loop(0, 2, lambda _, x: lax.psum(x, "x"), x)],
}


def sharded(fn, in_specs=None, out_specs=None, check_vma=False):
    mesh, rows = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 4)), ("x", "y")), P(("x", "y"))
    specs = {"in_specs": in_specs or rows, "out_specs": rows if out_specs is None else out_specs}
    return jax.shard_map(fn, mesh=mesh, check_vma=check_vma, **specs)


@pytest.mark.parametrize("name", ON_EACH_SHARD)
def test_collectives(name):
    assert_agrees(sharded(ON_EACH_SHARD[name]), WHOLE)


def test_collectives_that_track_which_values_vary():
    def fn(x):
        partial_sums = lax.pcast(x, "y", to="unreduced")
        gathered = lax.all_gather(x, "y", to="invarying")
        return lax.psum(x, "y") + lax.psum(partial_sums, "y") + gathered[1]

    mapped = sharded(fn, P("y", "x"), P(None, "x"), check_vma=True)
    assert_agrees(mapped, WHOLE)
    assert_agrees(
        jax.grad(lambda x: sharded(lambda x: lax.psum(x * x, ("x", "y")), None, P(), True)(x).sum()), WHOLE
    )


def test_a_reduction_under_vmap_needs_no_mesh():
    assert_agrees(jax.vmap(lambda x: (lax.psum(x, "i"), lax.pmax(x, "i")), 1, axis_name="i"), WHOLE)


def test_a_sum_across_shards_has_the_bound_and_the_noise_of_a_sum():
    x, plain = RNG.standard_normal((4, 6)), oracle_for("reduce_sum", "float32", axes=(0,))
    across = oracle_for("reduce_scatter", "float32", group_size=4, scatter_dimension=0, tiled=True, **GROUPS)
    for own, ordinary in [(across.noise, plain.noise), (across.tolerance.scale, plain.tolerance.scale)]:
        np.testing.assert_array_equal(own(x)[0], ordinary(x[[3, 0]])[3:])


def test_the_ragged_exchange_of_the_documentation():
    """The CPU cannot run it."""
    exchange = oracle_for("ragged_all_to_all", "int32").reference
    x, output = np.array([[1, 2, 2], [3, 4, 0]]), np.zeros((2, 4), int)
    starts, sizes, targets = np.array([[[0, 1], [0, 1]], [[1, 2], [1, 1]], [[0, 0], [1, 2]]])
    assert exchange(x, output, starts, sizes, targets, sizes.T).tolist() == [[1, 3, 0, 0], [2, 2, 4, 0]]
    with pytest.raises(Unjudged, match="overlap"):
        exchange(x, output, starts, sizes, 0 * targets, sizes.T)
    with pytest.raises(Unjudged, match="other sizes"):
        exchange(x, output, starts, sizes, targets, sizes)


def test_a_broadcast_gives_every_shard_the_block_of_its_source():
    """The CPU cannot run it."""
    (result,) = on_rules(sharded(partial(lax.pbroadcast, axis_name=("x", "y"), source=1)), WHOLE)
    np.testing.assert_array_equal(result, np.tile(WHOLE[2:4], (8, 1)))
