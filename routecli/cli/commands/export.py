"""The `routecli export` command."""

from enum import StrEnum
from typing import Annotated

import typer

from routecli.base.formatting import escape_control_characters
from routecli.cli.option_groups import (
    OUTPUT_PANEL,
    ModelFileOptions,
    PolicyArgument,
    build_option,
    build_run_options,
)
from routecli.cli.output import print_blocks, print_stderr, write_stdout
lazy from routecli.api.export import export


class Gateway(StrEnum):
    """The values of `--to`."""

    LITELLM = "litellm"
    OPEN_MULTI_AGENT = "open-multi-agent"


def run_command(
    policy: PolicyArgument,
    *,
    to: Annotated[Gateway, typer.Option(help="The target gateway.", case_sensitive=False)],
    base: Annotated[
        str | None,
        typer.Option(
            help="Apply the policy to this LiteLLM config, and print the diff.", metavar="CONFIG"
        ),
    ] = None,
    whole_words: Annotated[
        bool,
        typer.Option(
            "--whole-words", help="Accept that LiteLLM matches keywords only as whole words."
        ),
    ] = False,
    model_options: ModelFileOptions,
    output: Annotated[
        str | None,
        build_option(
            OUTPUT_PANEL, "-o", "--output", help="A .yaml, .json, .ts or .js file.", metavar="PATH"
        ),
    ] = None,
) -> None:
    """Convert a policy to a gateway configuration.

    Example: routecli export policy.yaml --to litellm --base config.yaml -o new.yaml
    """
    model_paths = build_run_options(model_options).get("models", ())
    result = export(policy, to, output, models=model_paths, whole_words=whole_words, base=base)
    write_stdout(
        "".join(f"{escape_control_characters(line)}\n" for line in result.diff.splitlines())
    )
    if output:
        print_blocks([f"Wrote {output}."])
    elif base:  # The config may contain keys, so it is never printed.
        print_stderr(["Nothing was written. Pass -o FILE to write the new config."])
    else:
        write_stdout(result.text)
    print_stderr(result.notes, prefix="note: ")
