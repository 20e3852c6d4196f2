"""Python programs write a list or an object to CSV as source code, which is parsed here and never run."""

import ast
from typing import Any

from verdict.adapters.values import parsed


def structure(cell: Any) -> Any:
    """The list or object in a cell. Any other cell as it is."""
    if not isinstance(cell, str) or not cell.startswith(("[{'", "{'", "['")):
        return cell
    try:
        return _literal(ast.parse(cell, mode="eval").body)
    except (SyntaxError, ValueError, TypeError, MemoryError):
        return parsed(cell)


def _literal(node: ast.expr) -> Any:
    """As `ast.literal_eval`, but a value that is no literal, such as a time, costs only itself."""
    if isinstance(node, ast.List):
        return [_literal(each) for each in node.elts]
    if isinstance(node, ast.Dict):
        return {
            str(_literal(key)): _literal(value)
            for key, value in zip(node.keys, node.values, strict=True)
            if key
        }
    return None if isinstance(node, ast.Call | ast.Name) else ast.literal_eval(node)
