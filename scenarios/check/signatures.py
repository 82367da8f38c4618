"""The signature of a user's function, whose annotations may name what is never imported."""

import inspect
import sys
from collections.abc import Callable
from typing import Any


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        # Here it is asking for them that evaluates annotations.
        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)
