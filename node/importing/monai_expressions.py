"""Reads the `$` expressions of a MONAI bundle as syntax trees. None is ever given to Python to run.

MONAI runs every one of them. So an expression must be of a form that is known to be harmless, even
where Hyoid has no use for its value.
"""

import ast
import operator
import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

MAX_LENGTH = 2000
"""Of an expression, and of any text or list that one makes."""
REFERENCE = re.compile(r"@(\w*(?:(?:::|#)\w*)*)")
QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')""")

IMPORTS = {
    *("glob", "json", "logging", "math", "monai", "numpy", "os", "os.path", "pathlib", "sys"),
    *("datetime", "ignite", "pandas", "time", "torch", "torch.distributed", "torchvision"),
    *("monai.data", "monai.networks", "monai.transforms", "monai.utils"),
    *("numpy as np", "pandas as pd", "torch.distributed as dist"),
    *("Path from pathlib", "glob from glob", "join from os.path"),
}
FUNCTIONS = re.compile(
    r"bool|dict|enumerate|float|int|len|list|max|min|print|range|sorted|str|tuple|zip"
    r"|(glob\.)?i?glob|(pathlib\.)?Path|os\.(getcwd|listdir)|join"
    r"|os\.path\.(abspath|basename|dirname|exists|isdir|isfile|join|splitext)"
    r"|torch\.(device|manual_seed|set_float32_matmul_precision|cuda\.(is_available|device_count))"
    r"|monai\.(utils\.(misc\.)?set_determinism|data\.load_decathlon_datalist)"
    r"|monai\.handlers\.from_engine"
)
METHODS = {"cuda", "endswith", "glob", "rglob", "split", "startswith", "to"}
METHODS_WITHOUT_ARGUMENTS = {"cpu", "eval", "items", "keys", "run", "values"}
NUMBER_TYPE = re.compile(r"(?:torch|numpy|np)\.((?:u?int|float)\d*|long|double|half|bool)")
KEY_NAME = re.compile(r"monai\.utils\.(?:enums\.)?CommonKeys\.(IMAGE|LABEL|PRED)")
GPU_SWITCH = re.compile(
    r"setattr\(torch\.backends\.(cudnn|cuda\.matmul), "
    r"'(benchmark|deterministic|allow_tf32)', (True|False)\)"
)
PLAIN_SYNTAX = (
    *(ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.Subscript, ast.Slice, ast.Starred),
    *(ast.IfExp, ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare, ast.keyword),
    *(ast.comprehension, ast.JoinedStr, ast.FormattedValue),
    *(ast.expr_context, ast.boolop, ast.operator, ast.unaryop, ast.cmpop),
)
ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
}


@dataclass(frozen=True)
class NotUnderstood:
    """The value of a harmless expression that cannot be known without running it."""

    text: str


@dataclass(frozen=True)
class ForegroundRule:
    """`lambda x: x > above`, the usual `select_fn` of CropForegroundd."""

    above: float


class _UnknownValueError(Exception):
    pass


class BundleExpression:
    """One expression. Raises SyntaxError for text that is none."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise SyntaxError("too long")
        self._text = text
        self._references: dict[str, str] = {}
        """From a name that stands in the tree to the key that it refers to."""
        parts = QUOTED.split(text.removeprefix("$").strip())
        parts[::2] = [REFERENCE.sub(self._stand_in, part) for part in parts[::2]]
        try:
            (self._tree,) = ast.parse("".join(parts)).body
        except (ValueError, MemoryError, RecursionError) as error:
            raise SyntaxError("not one expression") from error

    def is_harmless(self, is_loader: Callable[[str], bool]) -> bool:
        """`is_loader` tells whether a reference is to a CheckpointLoader, which may be called."""
        tree = self._tree
        if isinstance(tree, ast.Import):
            return all(ast.unparse(name) in IMPORTS for name in tree.names)
        if isinstance(tree, ast.ImportFrom):
            names = (f"{ast.unparse(name)} from {tree.module}" for name in tree.names)
            return not tree.level and all(name in IMPORTS for name in names)
        if not isinstance(tree, ast.Expr):
            return False
        loaders = {name for name, key in self._references.items() if is_loader(key)}
        return _is_harmless(tree.value, set(self._references), loaders)

    def value(self, look_up: Callable[[str], Any]) -> Any:
        """Of literals, references, choices and simple sums. Anything else is `NotUnderstood`."""
        return self._value_of(getattr(self._tree, "value", self._tree), look_up)

    def loaded_weights(self, look_up: Callable[[str], Any]) -> list[tuple[Any, Any]]:
        """The path and any key of each `@network.load_state_dict(torch.load(PATH)[KEY])`."""
        found = filter(None, map(_loading, ast.walk(self._tree)))
        return [(self._value_of(call.args[0], look_up), key) for call, key in found]

    def _stand_in(self, match: re.Match[str]) -> str:
        name = f"reference_{len(self._references)}_"
        if name in self._text:
            raise SyntaxError("the name is taken")
        self._references[name] = match[1]
        return name

    def _value_of(self, node: ast.AST, look_up: Callable[[str], Any]) -> Any:
        try:
            return _Literals(lambda name: look_up(self._references[name])).read(node)
        except (_UnknownValueError, LookupError, TypeError, ValueError, ArithmeticError):
            return NotUnderstood(self._text)


def _is_harmless(node: ast.AST, names: set[str], loaders: set[str]) -> bool:
    def are_harmless(*nodes: ast.AST) -> bool:
        return all(_is_harmless(each, names, loaders) for each in nodes)

    match node:
        case ast.Call(func=function, args=arguments, keywords=keywords):
            if GPU_SWITCH.fullmatch(ast.unparse(node)):
                return True
            if (loaded := _loading(node)) and isinstance(function, ast.Attribute):
                return are_harmless(function.value, *loaded[0].args, *loaded[0].keywords, *keywords)
            name = ast.unparse(function)
            is_known = bool(FUNCTIONS.fullmatch(name)) or name in loaders
            if not is_known and isinstance(function, ast.Attribute):
                methods = METHODS if arguments or keywords else METHODS | METHODS_WITHOUT_ARGUMENTS
                is_known = function.attr in methods and are_harmless(function.value)
            return is_known and are_harmless(*arguments, *keywords)
        case ast.Attribute(value=owner, attr=attribute):
            name = ast.unparse(node)
            if NUMBER_TYPE.fullmatch(name) or KEY_NAME.fullmatch(name):
                return True
            return attribute in ("name", "parent", "stem") and are_harmless(owner)
        case ast.Name(id=name):
            return name in names or name in ("float", "int", "str")
        case (
            ast.ListComp(generators=loops)
            | ast.DictComp(generators=loops)
            | ast.GeneratorExp(generators=loops)
        ):
            for loop in loops:
                if not are_harmless(loop.iter):
                    return False
                names = names | {
                    each.id for each in ast.walk(loop.target) if type(each) is ast.Name
                }
            return are_harmless(*ast.iter_child_nodes(node))
        case ast.Lambda(
            args=ast.arguments(args=parameters, defaults=[], kw_defaults=[]), body=body
        ):
            return _is_harmless(body, names | {each.arg for each in parameters}, loaders)
    return isinstance(node, PLAIN_SYNTAX) and are_harmless(*ast.iter_child_nodes(node))


def _loading(node: ast.AST) -> tuple[ast.Call, Any] | None:
    """Hyoid reads that file itself, and refuses it if it holds more than weights."""
    match node:
        case ast.Call(func=ast.Attribute(attr="load_state_dict"), args=[weights]):
            key = None
            if isinstance(weights, ast.Subscript) and isinstance(weights.slice, ast.Constant):
                key, weights = weights.slice.value, weights.value
            match weights:
                case ast.Call(func=ast.Attribute(ast.Name("torch"), "load"), args=[_]) as call:
                    return call, key
    return None


def _foreground_rule(node: ast.Lambda) -> ForegroundRule | None:
    found = re.fullmatch(r"lambda (\w+): \1 > (-?\d+(\.\d*)?)", ast.unparse(node))
    return ForegroundRule(float(found[2])) if found else None


class _Literals:
    """Every operation here is on plain values, and its result is bounded."""

    def __init__(self, look_up: Callable[[str], Any]) -> None:
        self._look_up = look_up

    def read(self, node: ast.AST) -> Any:
        value = self._unbounded(node)
        if isinstance(value, NotUnderstood | bytes | complex):
            raise _UnknownValueError
        if isinstance(value, str | list) and len(value) > MAX_LENGTH:
            raise _UnknownValueError
        if isinstance(value, int) and abs(value) > 2**63:
            raise _UnknownValueError
        return value

    def _unbounded(self, node: ast.AST) -> Any:
        match node:
            case ast.Constant(value=value):
                return value
            case ast.Name(id=name):
                return self._look_up(name)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [self.read(each) for each in items]
            case ast.Dict(keys=keys, values=values) if all(keys):
                return {self.read(k): self.read(v) for k, v in zip(keys, values, strict=True) if k}
            case ast.Subscript(value=owner, slice=index):
                return self.read(owner)[self.read(index)]
            case ast.IfExp(test=test, body=chosen, orelse=other):
                return self.read(chosen if self.read(test) else other)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return not self.read(operand)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -self.read(operand)
            case ast.Compare(left=left, ops=[ast.Eq() | ast.NotEq() as sign], comparators=[right]):
                return (self.read(left) == self.read(right)) == isinstance(sign, ast.Eq)
            case ast.BinOp(left=left, op=sign, right=right):
                return self._arithmetic(self.read(left), sign, self.read(right))
            case ast.Lambda() if rule := _foreground_rule(node):
                return rule
            case ast.Attribute() if found := NUMBER_TYPE.fullmatch(ast.unparse(node)):
                return found[1]
            case ast.Attribute() if found := KEY_NAME.fullmatch(ast.unparse(node)):
                return found[1].lower()
            case ast.Call(func=ast.Attribute(value=owner, attr="to" | "cuda" | "cpu" | "eval")):
                return self.read(owner)
            case ast.Call(func=function, args=arguments, keywords=[]):
                return self._call(ast.unparse(function), [self.read(each) for each in arguments])
        raise _UnknownValueError

    def _arithmetic(self, left: Any, sign: ast.operator, right: Any) -> Any:
        is_repeated = isinstance(sign, ast.Mult) and {type(left), type(right)} & {str, list}
        if is_repeated and any(isinstance(each, int) and each > 16 for each in (left, right)):
            raise _UnknownValueError
        return ARITHMETIC[type(sign)](left, right)

    def _call(self, name: str, arguments: list[Any]) -> Any:
        match name, arguments:
            case "len", [items]:
                return len(items)
            case "list" | "tuple", [items]:
                return list(items)
            case "range", _:
                return list(range(*arguments)[: MAX_LENGTH + 1])
            case "os.path.join" | "join", _:
                return posixpath.join(*arguments)
        raise _UnknownValueError
