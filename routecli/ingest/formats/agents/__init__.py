"""Readers for the logs of coding agents and of agent evaluations."""

from routecli.ingest.formats.agents import (
    copilot_cli,
    gemini_cli,
    inspect_ai,
    mini_swe_agent,
    opencode,
)

AGENT_FORMATS = (
    gemini_cli.FORMAT,
    opencode.FORMAT,
    copilot_cli.FORMAT,
    inspect_ai.FORMAT,
    mini_swe_agent.FORMAT,
)
