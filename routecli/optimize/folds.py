"""Assign tasks to folds, keeping each conversation and each repeated prompt within one fold."""

import string
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from routecli.base.arrays import Bools, Ints, build_mask
from routecli.base.arrow import to_bool_array
from routecli.base.hashing import draw_uniform, hash_texts
from routecli.workload.tables import TaskTable

FOLD_COUNT = 5
_WHITESPACE = string.whitespace.encode()


@dataclass(frozen=True)
class FoldAssignment:
    """The group and the fold of each task of the workload."""

    group_index: Ints  # Groups are numbered in random order, those with scores first.
    fold_index: Ints
    splits_repeated_turns: bool  # Whether identical follow-up prompts may be in different folds.


def assign_folds(
    tasks: TaskTable, prompts: pa.Array, is_scored: Bools, seed: int
) -> FoldAssignment:
    """Assign `tasks` to folds by group (group k-fold), independently of the order of rows.

    Args:
        tasks: Every task of the workload.
        prompts: The prompt of each task. Tasks that share one, or a conversation, form a group.
        is_scored: Whether the search uses each task. Their groups are spread evenly over folds.
        seed: The seed of the random assignment.
    """
    prompt_codes = _encode_prompts(prompts)
    group_index = _find_connected_groups(tasks.conversation_index, prompt_codes)
    splits_repeated_turns = False
    # A common follow-up, such as "continue", can connect every conversation into one group. Then
    # only the first prompt of each conversation is compared.
    if np.bincount(group_index[is_scored]).max() > is_scored.sum() / FOLD_COUNT:
        first_turns = np.unique(tasks.conversation_index, return_index=True)[1]
        first_prompt_codes = np.where(build_mask(first_turns, len(tasks)), prompt_codes, -1)
        finer_group_index = _find_connected_groups(tasks.conversation_index, first_prompt_codes)
        splits_repeated_turns = bool(finer_group_index.max() > group_index.max())
        group_index = finer_group_index

    min_draws = np.ones(group_index.max() + 1)
    np.minimum.at(min_draws, group_index, draw_uniform(tasks.key, seed, "group"))
    # The minimum is smaller in larger groups, so it is hashed again to make it uniform.
    group_draws = draw_uniform(min_draws.view(np.uint64), seed, "fold")
    has_scores = np.bincount(group_index, is_scored) > 0
    group_ranks = np.argsort(np.lexsort((group_draws, ~has_scores)))
    group_index = group_ranks[group_index]
    return FoldAssignment(group_index, group_index % FOLD_COUNT, splits_repeated_turns)


def _encode_prompts(prompts: pa.Array) -> Ints:
    """Give equal codes to `prompts` that differ only in case and whitespace, and -1 to empty."""
    lowercase_prompts = pc.utf8_lower(prompts).fill_null("").cast("large_binary").to_pylist()
    normalized_prompts = [prompt.translate(None, _WHITESPACE) for prompt in lowercase_prompts]
    codes = np.unique(hash_texts(normalized_prompts), return_inverse=True)[1]
    has_text = to_bool_array(pc.greater(pc.binary_length(prompts), 0))
    return np.where(has_text, codes, -1)


def _find_connected_groups(conversation_index: Ints, prompt_codes: Ints) -> Ints:
    """Label each task by its component in the bipartite graph of conversations and prompts."""
    has_text = prompt_codes >= 0
    conversation_count = int(conversation_index.max()) + 1
    node_count = conversation_count + int(prompt_codes.max()) + 1
    edges = (conversation_index[has_text], prompt_codes[has_text] + conversation_count)
    graph = coo_array((np.ones(has_text.sum(), bool), edges), shape=(node_count, node_count))
    component_by_node: Ints = connected_components(graph)[1]
    return np.unique(component_by_node[conversation_index], return_inverse=True)[1]
