"""Settings that take one of two shapes."""

from typing import Any

from pydantic import TypeAdapter, WrapValidator


def by_shape(shape: type, matching: Any, otherwise: Any) -> WrapValidator:
    """Check a value against the one alternative that its shape selects.

    A plain union would report a fault once for every alternative.
    """

    def check(value: Any, _: object) -> Any:
        return TypeAdapter(matching if isinstance(value, shape) else otherwise).validate_python(
            value
        )

    return WrapValidator(check)
