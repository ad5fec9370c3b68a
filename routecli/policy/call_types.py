"""The check that a model can serve the call type of the tasks that a policy sends to it."""

from routecli.base.arrays import Ints
from routecli.base.call_type import CallType
from routecli.base.errors import InputError
from routecli.catalog.model import ModelInfo
from routecli.catalog.sources.lookup import find_builtin_model
from routecli.workload.tables import TaskTable


def validate_call_types(model: ModelInfo, tasks: TaskTable, rows: Ints) -> None:
    """Raise `InputError` if `model` serves another call type than that of a task at `rows`.

    A user-defined model is a chat model only by default, so a rule can send it any call type.
    """
    is_chat_model = model.call_type == CallType.CHAT
    labels = tasks.get_label_column("call_type")
    if is_chat_model and all(name == CallType.CHAT for name in labels.names):
        return
    call_types = labels.take(rows).count_values().keys() or {CallType.CHAT.value}
    unsupported_types = call_types - {model.call_type}
    if not len(rows) or not unsupported_types:
        return
    if is_chat_model and not find_builtin_model(model.key):
        return
    raise InputError(
        f"{model.name} serves {model.call_type} calls, but would receive {min(unsupported_types)} "
        f"calls. Route to it only from a rule with `match: {{call_type: {model.call_type}}}`."
    )
