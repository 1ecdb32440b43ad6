"""The weights that inference engines stack into one matrix, and multiply in one call.

Such a call has one tensor scale. If the parts were quantized with different ones, an engine
typically takes the largest and does not rescale the blocks, so the other parts come out wrong.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from tiletwin.reference.base.errors import InvalidValueError

# From the packed-module tables of vLLM 0.36, without the groups that only some models fuse.
_FUSED_MODULES = [
    ("q_proj", "k_proj", "v_proj"),
    ("wq", "wk", "wv"),
    ("q", "k", "v"),
    ("query", "key", "value"),
    ("query_net", "key_net", "value_net"),
    ("linear_q", "linear_k", "linear_v"),
    ("key_proj", "value_proj"),
    ("wq_du", "wk_dv", "wv_dv", "wr_du"),
    ("q_a_proj", "kv_a_proj_with_mqa"),
    ("wq_a", "wkv"),
    ("wkv", "wgate"),
    ("in_proj_qkv", "in_proj_z"),
    ("in_proj_b", "in_proj_a"),
    ("gate_proj", "up_proj"),
    ("gate_proj", "dense_h_to_4h"),
    ("w1", "w3"),
    ("fc1", "fc3"),
]


def fused_groups(names: Iterable[str], fuse: Sequence[str] = ()) -> list[list[str]]:
    """Group the weights that get fused. Every other weight is a group of one.

    Each text of `fuse` names more modules that are fused where they have the same parent.

    >>> fused_groups(["0.w1.weight", "0.w2.weight", "0.w3.weight", "1.w1.weight"])
    [['0.w1.weight', '0.w3.weight'], ['0.w2.weight'], ['1.w1.weight']]
    >>> fused_groups(["0.a.weight", "0.b.weight"], fuse=["a,b"])
    [['0.a.weight', '0.b.weight']]
    """
    names = list(names)
    parents: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        if name.endswith(".weight"):
            parent, _, module = name.removesuffix(".weight").rpartition(".")
            parents[parent][module] = name
    named = [_parse(text, parents.values()) for text in ([fuse] if isinstance(fuse, str) else fuse)]
    group_of = {name: frozenset([name]) for name in names}
    for children in parents.values():
        for modules in _FUSED_MODULES + named:
            # Two groups that share a weight must share its scale too, so they become one.
            groups = (group_of[children[module]] for module in modules if module in children)
            joined = frozenset[str]().union(*groups)
            group_of |= dict.fromkeys(joined, joined)
    members: dict[frozenset[str], list[str]] = defaultdict(list)
    for name in names:
        members[group_of[name]].append(name)
    return list(members.values())


def _parse(text: str, parents: Iterable[dict[str, str]]) -> tuple[str, ...]:
    modules = tuple(module.strip() for module in str(text).split(","))
    if len(set(modules)) < 2 or not any(children.keys() >= set(modules) for children in parents):
        raise InvalidValueError(
            f"fuse is {text!r}, but must name two or more modules that have one parent in this "
            "checkpoint, as 'q_proj,k_proj,v_proj' does."
        )
    return modules
