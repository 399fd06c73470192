"""A model's graph for Graphviz."""

from pipeline import Model, NodeInfo

_WIDEST = 48


def computing_nodes(model: Model) -> list[NodeInfo]:
    """Without those that only prepare weights."""
    fixed, nodes = set(model.constants), []
    for node in model.nodes:
        if fixed.issuperset(node.inputs):
            fixed.update(node.outputs)
        else:
            nodes.append(node)
    return nodes


def to_dot(model: Model) -> str:
    lines = ["digraph model {", '  node [shape=box, style=rounded, fontname="sans-serif"];']
    makers: dict[str, int] = {}

    def add(title: str, name: str, sources: tuple[str, ...], style: str = "") -> int:
        number = len(lines)
        label = f"{_escaped(title)}\\n{_escaped(_shortened(name))}"
        lines.append(f'  n{number} [label="{label}"{style}];')
        lines.extend(f"  n{makers[s]} -> n{number};" for s in dict.fromkeys(sources) if s in makers)
        return number

    for name, info in model.inputs.items():
        makers[name] = add(str(info), name, (), ", shape=ellipse")
    for node in computing_nodes(model):
        makers |= dict.fromkeys(node.outputs, add(node.kind, node.name, node.inputs))
    for name, info in model.outputs.items():
        add(str(info), name, (name,), ", shape=ellipse")
    return "\n".join([*lines, "}", ""])


def _shortened(name: str) -> str:
    return name if len(name) <= _WIDEST else f"…{name[-_WIDEST:]}"


def _escaped(text: str) -> str:
    """Graphviz reads backslashes and HTML's entities inside a quoted label."""
    text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
