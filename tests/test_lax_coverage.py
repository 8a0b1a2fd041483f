"""docs/coverage.md is true of the installed JAX. `python -m tools.primitive_coverage` writes it anew."""

from jax import lax

from tools.primitive_coverage import LEFT_OUT, PAGE, covered_on_page, exported, reaches, render


def test_the_page_is_as_the_generator_writes_it():
    assert PAGE.read_text(encoding="utf-8") == render(covered_on_page())


def test_every_exported_primitive_is_either_covered_or_left_out():
    covered = covered_on_page().keys()
    assert exported().keys() - covered - LEFT_OUT.keys() == set()
    assert covered & LEFT_OUT.keys() == set()


def test_each_covered_primitive_is_in_a_traced_case_of_the_stated_name():
    primitives = exported()
    claims = {label: name for label, name in covered_on_page().items() if label in primitives}
    assert len(claims) > 100
    assert {label: name for label, name in claims.items() if not reaches(name, primitives[label])} == {}


def test_the_trace_decides_and_not_the_name():
    assert reaches("scan", lax.rev_p), "in the loop's body"
    assert not reaches("transpose", lax.sort_p)
    assert not reaches("no_such_name", lax.sort_p)
