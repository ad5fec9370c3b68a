"""`export --base`: the edited text, and the calls that litellm.Router makes with it."""

import asyncio
import stat
from pathlib import Path

import pytest
import yaml

import routecli
from routecli.live.litellm_patches import import_litellm
from tests.loopback import Loopback, Reply

pytestmark = pytest.mark.filterwarnings("ignore:Items .* on TypedDict")  # Emitted by litellm.

COMMENTED_CONFIG = """\
# The gateway.
x-common: &common
  api_key: secret-shared   # Was secret-previous.
  timeout: 30

model_list:
  - model_name: chat
    litellm_params:
      <<: *common
      model: openai/gpt-5-mini

  # Reviews.
  - model_name: "review"
    litellm_params:
      model: openai/gpt-5.4 # Expensive.
      api_key: secret-review
      api_base: https://user:secret-password@example.test/v1
      extra_headers: {X-Team: secret-header, token:secret-typo}
      rpm:    100
      input_cost_per_token: 0.0000025

  # Outages.
  - model_name: backup
    litellm_params: { model: anthropic/claude-haiku-4-5, api_key: os.environ/BACKUP_KEY }
  - model_name: embedding
    litellm_params:
        model: text-embedding-3-small

# Routing.
router_settings:
  fallbacks: [{"review": ["backup"]}]
litellm_settings: {drop_params: yes, tags: [a,
                                            b]}
general_settings:
  master_key: secret-master
"""
LONG_PROMPT = "word " * 400
LOW_EFFORT = {"model": "gpt-5", "reasoning_effort": "low"}
SPLIT = {"split": {"recorded": 3, "gpt-4.1": 1}}


def build_policy(route, name="review", **conditions):
    return {"rules": [{"match": {"requested_model": name, **conditions}, "route": route}]}


def export_onto_base(policy):
    return routecli.export(policy, "litellm", base="config.yaml")


def get_params_by_group(config):
    return {entry["model_name"]: entry["litellm_params"] for entry in config["model_list"]}


@pytest.fixture
def server():
    with Loopback() as loopback:
        yield loopback


@pytest.fixture
def write_base(write_file, server):
    """Return a function that writes config.yaml, with extra (name, model) groups and settings."""

    def write_config(*extra_groups, **settings):
        groups = [("chat", "gpt-4o-mini"), ("review", "gpt-5"), ("backup", "o3"), *extra_groups]
        deployments = [
            {
                "model_name": name,
                "litellm_params": {
                    "model": f"openai/{model}",
                    "api_base": server.url,
                    "api_key": f"key-{name}",
                },
            }
            for name, model in groups
        ]
        settings = {"num_retries": 0, "disable_cooldowns": True} | settings
        write_file("config.yaml", {"model_list": deployments, "router_settings": settings})

    return write_config


@pytest.fixture
def list_attempts(server):
    """Return a function that exports a policy, and lists the models that failing requests try."""

    def send_requests(policy, *names, prompt="Hello", **caller_params):
        config = yaml.safe_load(export_onto_base(policy).text)
        router = import_litellm().Router(config["model_list"], **config["router_settings"])
        server.answer = lambda _: Reply(status=503, retry_after=0)

        async def collect_attempts():
            attempts = []
            for name in names:
                server.requests.clear()
                messages = [{"role": "user", "content": prompt}]
                completion = router.acompletion(name, messages, **caller_params)
                await asyncio.gather(completion, return_exceptions=True)
                attempts.append([request.model for request in server.requests])
            return attempts

        return asyncio.run(collect_attempts())

    return send_requests


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_only_changed_lines_differ(write_file, newline):
    write_file("config.yaml", COMMENTED_CONFIG.replace("\n", newline))
    expected_text = COMMENTED_CONFIG.replace("gpt-5.4", "gpt-4.1")
    expected_text = expected_text.replace("      input_cost_per_token: 0.0000025\n", "")
    assert export_onto_base(build_policy("gpt-4.1")).text == expected_text.replace("\n", newline)


@pytest.mark.parametrize("policy", [{"model": "recorded"}, build_policy("gpt-5-mini", "chat")])
def test_policy_without_effect_leaves_text_identical(write_file, policy):
    write_file("config.yaml", COMMENTED_CONFIG)
    result = export_onto_base(policy)
    assert (result.text, result.diff) == (COMMENTED_CONFIG, "")


def test_new_groups_precede_the_next_comment(write_file):
    write_file("config.yaml", COMMENTED_CONFIG)
    text = export_onto_base(build_policy({"model": "recorded", "fallback": "o3"}, "chat")).text
    assert "chat/fallback-1" in text.partition("# Reviews.")[0]
    assert '# Reviews.\n  - model_name: "review"' in text


def test_shared_anchor_keeps_its_value_for_other_groups(write_file):
    write_file(
        "config.yaml",
        "model_list:\n"
        "- {model_name: review, litellm_params: &params {model: openai/gpt-5, timeout: 1e3}}\n"
        "- {model_name: chat, litellm_params: *params}\n",
    )
    params = get_params_by_group(yaml.safe_load(export_onto_base(build_policy("o3")).text))
    assert (params["review"]["model"], params["chat"]["model"]) == ("openai/o3", "openai/gpt-5")


@pytest.mark.parametrize("flags", ["", "-o new.yaml", "-o new.json"])
def test_no_secret_is_printed(write_file, cli, flags):
    write_file("config.yaml", COMMENTED_CONFIG)
    write_file("p.yaml", {"model": "claude-sonnet-4-6", "fallback": "recorded"})
    output = cli(f"export p.yaml --to litellm --base config.yaml {flags}").output
    assert "+      model: anthropic/claude-sonnet-4-6" in output
    assert "secret-" not in output


def test_output_has_permissions_of_base_and_cannot_replace_it(write_file, cli):
    write_file("config.yaml", COMMENTED_CONFIG).chmod(0o600)
    cli("export o3 --to litellm --base config.yaml -o new.yaml")
    assert stat.S_IMODE(Path("new.yaml").stat().st_mode) == 0o600
    cli("export o3 --to litellm --base config.yaml -o config.yaml", exit_code=2)
    assert Path("config.yaml").read_text() == COMMENTED_CONFIG


def test_credentials_stay_with_their_provider(write_file):
    write_file("config.yaml", COMMENTED_CONFIG)
    params = get_params_by_group(export_onto_base({"model": "claude-sonnet-4-6"}).config)
    expected = {"model": "anthropic/claude-sonnet-4-6", "api_key": "os.environ/BACKUP_KEY"}
    assert params["review"] == expected
    assert params["chat"] == expected | {"timeout": 30}
    assert params["embedding"] == {"model": "text-embedding-3-small"}


def test_provider_model_is_not_sent_to_compatible_server(write_base):
    write_base(("local", "my-llama"))
    config = yaml.safe_load(Path("config.yaml").read_text())
    config["model_list"] = config["model_list"][-1:]
    Path("config.yaml").write_text(yaml.safe_dump(config))
    params = get_params_by_group(export_onto_base({"model": "gpt-4.1"}).config)
    assert params == {"local": {"model": "openai/gpt-4.1"}}


def test_changed_group_keeps_its_key_and_fallbacks(write_base, list_attempts, server):
    write_base(fallbacks=[{"review": ["backup"]}])
    assert list_attempts(build_policy("gpt-4o-mini"), "review") == [["gpt-4o-mini", "o3"]]
    assert [request.key for request in server.requests] == ["key-review", "key-backup"]


def test_other_names_keep_the_previous_model(write_base, list_attempts):
    write_base(
        fallbacks=[{"chat": ["review"]}, {"review": ["backup"]}],
        model_group_alias={"kept": "review", "moved": "review", "separate": "review"},
    )
    rules = build_policy("gpt-4.1", ["review", "moved"])["rules"]
    rules += build_policy("gpt-4o", "separate")["rules"]
    assert list_attempts({"rules": rules}, "chat", "review", "kept", "moved", "separate") == [
        ["gpt-4o-mini", "gpt-5", "o3"],
        ["gpt-4.1", "o3"],
        ["gpt-5", "o3"],
        ["gpt-4.1", "o3"],
        ["gpt-4o", "o3"],
    ]


def test_policy_failover_replaces_that_of_base(write_base, list_attempts):
    write_base(num_retries=2, default_fallbacks=["backup"])
    route = {"model": "gpt-4.1", "fallback": ["gpt-4o", "recorded"], "max_retries": 2}
    assert list_attempts(build_policy(route), "review") == [["gpt-4.1", "gpt-4o", "gpt-5"]]


@pytest.mark.parametrize("condition", [{"input_tokens": {"lte": 100}}, {"contains": "say hello"}])
@pytest.mark.parametrize(
    "settings", [{"fallbacks": [{"review": ["backup"]}]}, {"default_fallbacks": ["backup"]}]
)
def test_request_rules_keep_base_fallbacks(write_base, list_attempts, condition, settings):
    write_base(**settings)
    policy = build_policy("gpt-4.1", **condition)
    assert list_attempts(policy, "review", prompt="say hello") == [["gpt-4.1", "o3"]]
    assert list_attempts(policy, "review", prompt=LONG_PROMPT) == [["gpt-5", "o3"]]


def test_name_served_by_wildcard_becomes_group(write_base, list_attempts):
    write_base(("openai/*", "*"))
    policy = build_policy({"model": "gpt-4.1", "fallback": "recorded"}, "openai/gpt-4o")
    attempts = list_attempts(policy, "openai/gpt-4o", "openai/o3")
    assert attempts == [["gpt-4.1", "gpt-4o"], ["o3"]]


def test_rules_on_model_and_negation_select_groups(write_base):
    write_base()
    match = {"model": ["gpt-5", "o3"], "not": {"requested_model": "backup"}}
    config = export_onto_base({"rules": [{"match": match, "route": "gpt-4.1"}]}).config
    models = [params["model"] for params in get_params_by_group(config).values()]
    assert models == ["openai/gpt-4o-mini", "openai/gpt-4.1", "openai/o3"]


def test_split_divides_share_among_existing_deployments(write_base):
    write_base(("review", "gpt-4o"))
    deployments = export_onto_base(build_policy(SPLIT)).config["model_list"]
    weights = [
        (entry["litellm_params"]["model"], entry["litellm_params"]["weight"])
        for entry in deployments
        if entry["model_name"] == "review"
    ]
    assert sorted(weights) == [
        ("openai/gpt-4.1", 12.5),
        ("openai/gpt-4.1", 12.5),
        ("openai/gpt-4o", 37.5),
        ("openai/gpt-5", 37.5),
    ]


@pytest.mark.parametrize("model", ["recorded", "gpt-5"])
def test_options_replace_those_of_caller(write_base, list_attempts, server, model):
    write_base()
    policy = build_policy({"model": model, "reasoning_effort": "low", "service_tier": "flex"})
    list_attempts(policy, "review", reasoning_effort="high", service_tier="priority")
    (request,) = server.requests
    assert (request.body["reasoning_effort"], request.body["service_tier"]) == ("low", "flex")
    assert request.key == "key-review"


def test_enforced_effort_falls_back_with_cooldowns_enabled(write_base, list_attempts):
    write_base(disable_cooldowns=False, allowed_fails=0)
    route = LOW_EFFORT | {"fallback": {"model": "o3", "reasoning_effort": "medium"}}
    assert list_attempts(build_policy(route), "review", "review") == [["gpt-5", "o3"]] * 2


@pytest.mark.parametrize(
    ("policy", "extra_groups", "settings", "key"),
    [
        (build_policy("o3", category="code"), [], {}, "category"),
        (build_policy("o3", regex="a+"), [], {}, "regex"),
        (build_policy("o3", "reveiw"), [], {}, "requested_model"),
        (build_policy("o3", model="gpt-5"), [("review", "gpt-4o")], {}, "model"),
        ({"model": "o3"}, [("openai/*", "*")], {}, "requested_model"),
        ({"model": "o3", "sticky": True}, [], {}, "sticky"),
        (build_policy({"choose": {"from": ["o3", "gpt-5"]}}), [], {}, "choose"),
        (build_policy(SPLIT), [], {"routing_strategy": "least-busy"}, "split"),
        (build_policy(LOW_EFFORT), [], {"default_fallbacks": ["chat"]}, "reasoning_effort"),
        (build_policy(LOW_EFFORT), [("review/deployment", "o3")], {}, "requested_model"),
        (
            build_policy({"model": "o3", "max_retries": 1}),
            [],
            {"retry_policy": {"DefaultRetries": 3}},
            "max_retries",
        ),
    ],
)
def test_inexpressible_feature_is_rejected_by_name(write_base, policy, extra_groups, settings, key):
    write_base(*extra_groups, **settings)
    with pytest.raises(routecli.InputError, match=f"`{key}`: "):
        export_onto_base(policy)


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("model: o3", "model_list"),
        ("model_list: [{model_name: a}]", "litellm_params"),
        ("include: [more.yaml]", "include"),
        (COMMENTED_CONFIG.replace('[{"review": ["backup"]}]', "backup"), "fallbacks"),
    ],
)
def test_invalid_base_is_rejected_by_key(write_file, text, key):
    write_file("config.yaml", text)
    with pytest.raises(routecli.InputError, match=key):
        export_onto_base({"model": "o3"})


@pytest.mark.parametrize(
    ("names", "needs_licence"), [(["chat"], False), (["chat", "review"], True)]
)
def test_second_classifier_needs_licence(write_base, names, needs_licence):
    write_base()
    labels = {
        "easy": {"when": "short", "route": "gpt-4.1"},
        "hard": {"when": "long", "route": "o3"},
    }
    route = {"classifier": {"model": "gpt-4o-mini", "labels": labels, "default": "o3"}}
    notes = export_onto_base(build_policy(route, names)).notes
    assert any("licence" in note for note in notes) == needs_licence


def test_section_keeps_its_own_indentation(write_file):
    settings_text = "router_settings:\n    num_retries: 3\n    fallbacks:\n        - review: [{}]\n"
    write_file(
        "config.yaml",
        "---\nmodel_list:\n"
        "- {model_name: review, litellm_params: {model: openai/gpt-5}}\n"
        "- {model_name: backup, litellm_params: {model: openai/o3}}\n"
        + settings_text.format("backup"),
    )
    result = export_onto_base({"model": "gpt-4.1", "fallback": "gpt-4o"})
    assert "backup/original" not in get_params_by_group(result.config)  # Nothing refers to it.
    text = export_onto_base(build_policy({"model": "gpt-4.1", "fallback": "gpt-4o"})).text
    assert text.startswith("---\n")
    assert text.endswith(settings_text.format("review/fallback-1"))


def test_litellm_config_as_policy_is_rejected(write_base):
    write_base()
    with pytest.raises(routecli.InputError, match=r"--base config\.yaml"):
        routecli.export("config.yaml", "litellm")
