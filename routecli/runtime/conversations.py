"""The models that requests inherit from earlier turns: under `sticky`, and compaction calls."""

import threading
from collections import OrderedDict
from typing import NamedTuple

from routecli.catalog.call_options import CallOptions
from routecli.policy.backend import RoutePath
from routecli.policy.compaction import (
    COMPACTION_AGENT,
    COMPACTION_DESCRIPTION,
    get_session_name,
    links_compaction_calls,
)
from routecli.policy.spec import PolicySpec
from routecli.policy.sticky import STICKY_DESCRIPTION, TargetSelection
from routecli.runtime.request_task import RequestTask

_MAX_CONVERSATIONS = 100_000


class _Conversation(NamedTuple):
    """The `selection` that later requests inherit, and the `model` field of the latest turn."""

    selection: TargetSelection
    model: str | None
    has_turn: bool  # False if there have been only compaction calls.


class ConversationStore:
    """Thread-safe storage for the selections of the most recently used conversations."""

    def __init__(self, policy: PolicySpec) -> None:
        self.description = STICKY_DESCRIPTION if policy.sticky else COMPACTION_DESCRIPTION
        self._is_sticky = policy.sticky
        self._links_compactions = links_compaction_calls(policy.route)
        self._lock = threading.Lock()
        self._conversations: OrderedDict[str, _Conversation] = OrderedDict()
        # Conversations share equal selections, to save memory.
        self._selections: dict[tuple[RoutePath, str, CallOptions], TargetSelection] = {}

    def find_selection(self, task: RequestTask) -> TargetSelection | None:
        """Return the selection that `task` inherits, or None if the policy must route it."""
        name = self._get_conversation_name(task)
        if name is None:
            return None
        with self._lock:
            conversation = self._conversations.get(name)
            if self._is_compaction(task):
                parent = conversation
                if not (parent and parent.has_turn):
                    parent = self._conversations.get(get_session_name(name))
                if parent and parent.has_turn and parent.model == task.get_label("model"):
                    return parent.selection
            return conversation.selection if conversation and self._is_sticky else None

    def record_selection(self, task: RequestTask, selection: TargetSelection) -> None:
        """Store the `selection` of `task`. Under `sticky`, the first one to be stored is kept."""
        name = self._get_conversation_name(task)
        is_turn = not self._is_compaction(task)
        if name is None or not (is_turn or self._is_sticky):
            return
        key = (selection.batch.route_path, selection.target.model, selection.target.options)
        with self._lock:
            previous = self._conversations.pop(name, None)
            if previous and self._is_sticky:
                selection = previous.selection
            else:
                if len(self._selections) >= _MAX_CONVERSATIONS:
                    self._selections.clear()
                selection = self._selections.setdefault(key, selection)
            current = _Conversation(selection, task.get_label("model"), has_turn=is_turn)
            self._conversations[name] = previous if previous and not is_turn else current
            if len(self._conversations) > _MAX_CONVERSATIONS:
                self._conversations.popitem(last=False)

    def _get_conversation_name(self, task: RequestTask) -> str | None:
        is_tracked = self._is_sticky or self._links_compactions
        return task.get_label("conversation") if is_tracked else None

    def _is_compaction(self, task: RequestTask) -> bool:
        return self._links_compactions and task.get_label("agent") == COMPACTION_AGENT
