"""Helpers for the tests of `routecli check`."""


def format_rules_policy(*matches):
    """Format a YAML policy with one rule for each of `matches`, starting at line 2."""
    return "rules:\n" + "".join(f"- {{match: {match}, route: small}}\n" for match in matches)


def summarize_finding(finding):
    return finding["place"], finding["severity"], finding["code"]
