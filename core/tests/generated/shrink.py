"""Makes a failing case smaller, one removal at a time, for as long as it still fails."""

from dataclasses import fields, is_dataclass, replace

from generated.shapes import Caught, Graph

_MAY_BE_EMPTY = ("steps", "faults")
# Without these, a workflow could become one that the gate does not promise to protect.
_KEPT = ("barrier",)


def shrink(case, fails):
    while smaller := next(filter(fails, _smaller(case)), None):
        case = smaller
    return case


def _smaller(shape, may_be_empty=False):
    if isinstance(shape, tuple):
        if len(shape) > 1 or may_be_empty:
            yield from (shape[:at] + shape[at + 1 :] for at in range(len(shape)))
        for at, item in enumerate(shape):
            yield from ((*shape[:at], less, *shape[at + 1 :]) for less in _smaller(item))
    elif is_dataclass(shape):
        if isinstance(shape, Caught):
            yield shape.step
        if isinstance(shape, Graph) and shape.saver == "own":
            yield replace(shape, saver="inherited")
        for field in fields(shape):
            value = getattr(shape, field.name)
            if value and field.default in (None, False, "") and field.name not in _KEPT:
                yield replace(shape, **{field.name: field.default})
            for less in _smaller(value, field.name in _MAY_BE_EMPTY):
                yield replace(shape, **{field.name: less})
