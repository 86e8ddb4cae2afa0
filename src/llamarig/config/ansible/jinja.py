"""Renders one template in Jinja's sandbox. This module is imported only if a project has such a template."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jinja2
import jinja2.meta
import jinja2.nodes
import jinja2.sandbox

from llamarig.common.errors import InputError
from llamarig.config.ansible.lookups import BadTemplate, Undefined, Unset


class _Missing(jinja2.ChainableUndefined, jinja2.StrictUndefined):
    """An undefined value that can be chained: as in Ansible, `a.b | default(1)` is 1 if there is no `a`."""

    __slots__ = ()


def render(source: str, variable: Callable[[str], Any], functions: Mapping[str, Any]) -> Any:
    """Renders a template. A single expression keeps its type. `variable` looks up a name, and may raise Undefined."""
    environment = _environment()
    try:
        tree = environment.parse(source)
        names = jinja2.meta.find_undeclared_variables(tree) - functions.keys()
        context = {name: _or_missing(variable, name) for name in sorted(names)} | dict(functions)
        if _is_one_expression(tree, source):
            expression = source[2:-2].removeprefix("-").removesuffix("-")
            return _require_defined(environment.compile_expression(expression, undefined_to_none=False)(context))
        return environment.from_string(tree).render(context)
    except jinja2.UndefinedError as error:
        raise Undefined(str(error)) from None
    except jinja2.TemplateAssertionError as error:
        raise BadTemplate(f"uses what llamarig does not have: {str(error.message).rstrip('.')}") from None
    except jinja2.TemplateSyntaxError:  # its message quotes the text, which may be a password
        raise BadTemplate("is not a valid template") from None
    except (InputError, Undefined, BadTemplate):
        raise
    except Exception as error:  # the expression may raise anything, and the message may hold a secret
        raise BadTemplate(f"fails with {type(error).__name__}") from None


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        undefined=_Missing, trim_blocks=True, keep_trailing_newline=True, finalize=_finalize
    )
    environment.filters["mandatory"] = _mandatory
    environment.filters["bool"] = lambda value: str(value).lower() in ("yes", "on", "true", "1")
    for name in ("default", "mandatory", "bool"):
        environment.filters[f"ansible.builtin.{name}"] = environment.filters[name]
    return environment


def _or_missing(variable: Callable[[str], Any], name: str) -> Any:
    try:
        return variable(name)
    except Undefined as error:
        return _Missing(hint=str(error))


def _is_one_expression(tree: jinja2.nodes.Template, source: str) -> bool:
    if not (source.startswith("{{") and source.endswith("}}") and len(tree.body) == 1):
        return False
    return isinstance(tree.body[0], jinja2.nodes.Output) and len(tree.body[0].nodes) == 1


def _require_defined(value: Any) -> Any:
    if isinstance(value, jinja2.Undefined):
        value._fail_with_undefined_error()
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            _require_defined(item)
    return value


def _mandatory(value: Any, msg: str = "") -> Any:
    if isinstance(value, Unset):
        raise value.error
    return _require_defined(value)


def _finalize(value: Any) -> Any:
    return "" if value is None else _mandatory(value)
