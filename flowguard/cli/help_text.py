"""Help in the command line's own terms. Newer versions of typer would add Python's, such as `<bool>`."""

from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup


class Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return list(map(_plainly, super().get_params(ctx)))


class Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return list(map(_plainly, super().get_params(ctx)))


def _plainly(parameter: Any) -> Any:
    if getattr(parameter, "is_flag", False):
        parameter.metavar = ""
    elif isinstance(parameter, TyperArgument) and parameter.metavar:
        vars(parameter).update(
            display_type_rich=lambda ctx: None, get_usage_pieces=lambda ctx: [parameter.metavar]
        )
    return parameter
