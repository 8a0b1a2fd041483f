"""Programs with fewer operations, plainer placements or plainer values than a given one."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from jax import lax

from jax_conformance.harness.device.meshes import MESH_AXES
from jax_conformance.harness.judging.sources.program import Program, Spec, dividing
from jax_conformance.harness.model import dtypes
from jax_conformance.harness.reduction.editing import Draft, constant, mapped
from jax_conformance.harness.reduction.literals import typed
from jax_conformance.harness.reduction.traits import indices_of, is_splat_or_constraint
from jax_conformance.harness.semantics.graph import Equation, Graph, Value
from jax_conformance.harness.semantics.interpreter import scan_counts

# Printing is put off until a candidate is wanted.
Candidates = Iterator[Callable[[], Program]]
# No rewrite looks for this constant.
ORDINARY = 3
MOST_TRIED_ALONE = 8


def _is_plain(value: Value) -> bool:
    return not value.dtype.names


def _fits(first: Value, second: Value) -> bool:
    return first is not second and (first.shape, first.dtype) == (second.shape, second.dtype)


def fewer_outputs(draft: Draft) -> Candidates:
    outputs = draft.graph.outputs
    choices = [[each] for each in outputs] if len(outputs) > 1 else []
    choices += [[*outputs[:i], *outputs[i + 1 :]] for i in range(len(outputs))] if len(outputs) > 2 else []
    return (partial(draft.printed, replace(draft.graph, outputs=each)) for each in choices)


def earlier_outputs(draft: Draft) -> Candidates:
    graph = draft.graph
    for value in (value for equation in graph.equations for value in equation.outputs):
        if _is_plain(value) and value not in graph.outputs:
            yield partial(draft.printed, replace(graph, outputs=[value]))


def _specs_for(draft: Draft, value: Value) -> list[Spec]:
    """An argument that takes the place of a value may need the sharding that the compiler gave that."""
    mesh, rank = draft.program.mesh, len(value.shape)
    stated = [
        tuple(each.params["sharding"].spec) for each in draft.equations if each.name == "sharding_constraint"
    ]
    single = [(None,) * axis + (name,) for axis in range(rank) for name in MESH_AXES[: len(mesh)]]
    specs = [(), *stated, *draft.specs.values(), *single] if mesh else [()]
    padded = ((*spec, *[None] * rank)[:rank] for spec in specs)
    return list(dict.fromkeys(dividing(spec, value.shape, mesh) for spec in padded))[:MOST_TRIED_ALONE]


def cuts(draft: Draft) -> Candidates:
    """A result becomes an argument, or a constant if it comes from constants. The last comes first."""

    def cut(value: Value, spec: Spec) -> Program:
        return draft.printed(replaced={value: draft.argument(draft.recorded(value), spec)})

    def folded(value: Value) -> Program:
        return draft.printed(replaced={value: constant(draft.recorded(value))})

    used = {value for equation in draft.equations for value in equation.inputs}
    used |= {value for equation in draft.equations for body in equation.bodies for value in body.outputs}
    fixed = set[Value]()
    for equation in draft.equations:
        if all(value.constant is not None or value in fixed for value in equation.inputs):
            fixed.update(equation.outputs)
    for equation in reversed(draft.equations):
        for value in filter(_is_plain, filter(used.__contains__, equation.outputs)):
            yield from (partial(cut, value, spec) for spec in _specs_for(draft, value))
            if value in fixed and not is_splat_or_constraint(equation):
                yield partial(folded, value)
                yield partial(_as_splat, draft, equation, value)


def _as_splat(draft: Draft, equation: Equation, value: Value) -> Program:
    scalar = constant(np.resize(draft.recorded(value), ()))
    splat = {"primitive": lax.broadcast_in_dim_p, "params": {"shape": value.shape}, "inputs": [scalar]}
    return draft.printed(draft.with_equation(equation, **splat) if len(equation.outputs) == 1 else None)


def bypasses(draft: Draft) -> Candidates:
    """A result gives way to an operand, and a loop's carry to what it started as."""
    for equation in reversed(draft.equations):
        for output, operand in itertools.product(equation.outputs, equation.inputs):
            if _fits(output, operand):
                yield partial(draft.printed, replaced={output: operand})
        if equation.name in ("while", "scan"):
            body, carry = equation.bodies[-1], _carry(equation)
            for i, start in enumerate(body.inputs[carry]):
                if body.outputs[i] is not start:
                    still = replace(body, outputs=[*body.outputs[:i], start, *body.outputs[i + 1 :]])
                    yield partial(_with_body, draft, equation, still)


def _carry(loop: Equation) -> slice:
    """Among the inputs of its body."""
    if loop.name == "while":
        return slice(loop.params["body_nconsts"], None)
    return slice(scan_counts(loop)[0], sum(scan_counts(loop)))


def _with_body(draft: Draft, loop: Equation, body: Graph) -> Program:
    return draft.printed(draft.with_equation(loop, bodies=[*loop.bodies[:-1], body]))


def bodies_alone(draft: Draft) -> Candidates:
    """A branch or one trip in the place of the whole program, and a switch with a branch less."""

    def alone(body: Graph) -> Program:
        inputs = {value: draft.argument(draft.recorded(value)) for value in filter(_is_plain, body.inputs)}
        return draft.printed(replace(body, outputs=list(filter(_is_plain, body.outputs))), inputs)

    for equation in draft.equations:
        bodies = equation.bodies
        yield from (partial(alone, body) for body in bodies if body.equations)
        for i in range(len(bodies)) if len(bodies) > 2 else ():
            yield partial(
                draft.printed, draft.with_equation(equation, bodies=[*bodies[:i], *bodies[i + 1 :]])
            )


def plainer_steps(draft: Draft) -> Candidates:
    """What changes a loop's carry becomes a sum. A wrong number of trips shows with any such operation."""
    for loop in (each for each in draft.equations if each.name in ("while", "scan")):
        body = loop.bodies[-1]
        for carried, result in zip(body.inputs[_carry(loop)], body.outputs, strict=False):
            step = next((each for each in body.equations if list(each.outputs) == [result]), None)
            if step and step.name != "add" and not step.bodies:
                doubled = draft.with_equation(step, primitive=lax.add_p, params={}, inputs=[carried, carried])
                yield partial(draft.printed, doubled)


def own_operands(draft: Draft) -> Candidates:
    """A constant, or a value that is used twice, becomes an argument for one of its uses."""

    def own(equation: Equation, position: int) -> Program:
        inputs = list(equation.inputs)
        inputs[position] = draft.argument(draft.recorded(inputs[position]), like=inputs[position])
        return draft.printed(draft.with_equation(equation, inputs=inputs))

    uses = [value for equation in draft.equations for value in equation.inputs]
    for equation in itertools.filterfalse(is_splat_or_constraint, draft.equations):
        for position, value in enumerate(equation.inputs):
            if _is_plain(value) and (value.constant is not None or uses.count(value) > 1):
                yield partial(own, equation, position)


def plainer_placements(draft: Draft) -> Candidates:
    program = draft.program
    constraints = [each for each in draft.equations if each.name == "sharding_constraint"]
    if program.mesh:
        unsharded = {each.outputs[0]: each.inputs[0] for each in constraints}
        yield partial(draft.printed, replaced=unsharded, mesh=(), specs=())
    for i, spec in enumerate(program.specs):
        for plainer in _plainer_specs(spec):
            yield partial(replace, program, specs=[*program.specs[:i], plainer, *program.specs[i + 1 :]])
    for each in constraints:
        for plainer in _plainer_specs(tuple(each.params["sharding"].spec)):
            sharding = each.params["sharding"].update(spec=plainer)
            yield partial(draft.printed, draft.with_equation(each, params={"sharding": sharding}))
    for mesh in dict.fromkeys([(2,), program.mesh[:1], program.mesh[1:], (2, 2)]):
        if mesh and (len(mesh), sum(mesh)) < (len(program.mesh), sum(program.mesh)):
            yield partial(replace, program, mesh=mesh)
            yield partial(_on_other_axis, program, mesh)
    for position in program.donated:
        yield partial(replace, program, donated=tuple(each for each in program.donated if each != position))
    if program.x64:
        yield partial(replace, program, x64=False)


def _plainer_specs(spec: Spec) -> Iterator[Spec]:
    for axis, part in enumerate(spec):
        for plainer in _plainer_parts(part):
            yield (*spec[:axis], plainer, *spec[axis + 1 :])


def _plainer_parts(part: Any) -> list[Any]:
    """No mesh axis, and then each of several alone."""
    if isinstance(part, tuple):
        return [None, *part]
    return [None] if part else []


def _on_other_axis(program: Program, mesh: tuple[int, ...]) -> Program:
    first, second = MESH_AXES
    specs = [tuple(first if part == second else part for part in spec) for spec in program.specs]
    return replace(
        program, source=program.source.replace(f'"{second}"', f'"{first}"'), specs=specs, mesh=mesh
    )


def plainer_values(draft: Draft) -> Candidates:
    """Towards 1, 2, 3 and so on in an array, and towards an ordinary number in a constant scalar."""

    def given(value: Value, array: np.ndarray) -> Program:
        new = draft.argument(array, like=value) if value.constant is None else constant(array)
        return draft.printed(
            mapped(draft.graph, lambda each: new if each is value else each, lambda _, each: each)
        )

    constants = [value for each in draft.equations for value in each.inputs if value.constant is not None]
    indices = {value for each in draft.equations for value in indices_of(each)}
    for value in filter(_is_plain, [*draft.graph.inputs, *constants]):
        array = draft.arguments[value] if value.constant is None else value.constant
        if value in indices:
            # Any other index may be out of range, and then a cause would seem to need that.
            if not array.any():
                continue
            yield partial(given, value, np.zeros_like(array))
        for plainer in _plainer_arrays(array, is_constant=value.constant is not None):
            yield partial(given, value, plainer)


def _plainer_arrays(array: np.ndarray, *, is_constant: bool) -> Iterator[np.ndarray]:
    """The forms that are plainer than its own. Zeros come last."""
    name = array.dtype.name
    numbers = [0, 1] if name == "bool" else range(1, 38)
    counting = np.resize(typed(list(numbers), name), array.shape)
    forms = [counting, -counting] if dtypes.kind(name) in "if" else [counting]
    forms = [typed([ORDINARY], name).reshape(())] if is_constant and not array.ndim else forms
    forms += [] if is_constant else [np.zeros_like(array)]
    for form in forms:
        if form.tobytes() == array.tobytes():
            return
        yield np.asarray(form)
    differ = np.argwhere(dtypes.widen(array) != dtypes.widen(counting))
    for place in map(tuple, differ if 1 < array.size <= MOST_TRIED_ALONE else ()):
        plainer = array.copy()
        plainer[place] = counting[place]
        yield plainer


def with_sibling(draft: Draft, name: str, sibling: str) -> Program:
    primitive = getattr(lax, f"{sibling.replace('-', '_')}_p")

    def swapped(old: Equation, new: Equation) -> Equation:
        return replace(new, primitive=primitive) if old.name == name else new

    return draft.printed(mapped(draft.graph, lambda value: value, swapped))
