"""Adaptation of a function to a Typer command, with option groups and error reporting."""

import sys
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Any

import typer

from routecli.base.errors import InputError, NoPolicyError
from routecli.cli.exit_codes import EXIT_FAILED, EXIT_INVALID_INPUT
lazy from routecli.base.formatting import escape_control_characters


def build_command(run_command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `run_command` for Typer.

    A parameter whose type is a dataclass is an option group: Typer sees one option per field, and
    `run_command` receives an instance. An `InputError` is printed without a traceback.
    """
    group_types: dict[str, Any] = {}
    parameters: list[Parameter] = []
    for name, parameter in signature(run_command).parameters.items():
        if is_dataclass(parameter.annotation):
            group_types[name] = parameter.annotation
            parameters += signature(group_types[name]).parameters.values()
        else:
            parameters.append(parameter)
    # Keyword-only parameters can be in any order, whether or not they have defaults.
    parameters = [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in parameters]

    @wraps(run_command)
    def invoke_command(**arguments: Any) -> None:
        try:
            for name, group_type in group_types.items():
                values = {field.name: arguments.pop(field.name) for field in fields(group_type)}
                arguments[name] = group_type(**values)
            run_command(**arguments)
        except InputError as error:
            print(f"error: {escape_control_characters(str(error))}", file=sys.stderr)
            exit_code = EXIT_FAILED if isinstance(error, NoPolicyError) else EXIT_INVALID_INPUT
            raise typer.Exit(exit_code) from None

    invoke_command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    invoke_command.__annotations__ = {
        parameter.name: parameter.annotation for parameter in parameters
    }
    return invoke_command
