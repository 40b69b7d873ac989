"""`renamed`: reads input that was stored or posted under a field's old name."""

from collections.abc import Mapping
from typing import Any

from django.http import QueryDict
from django.utils.datastructures import MultiValueDict

from motive_django.chart.errors import ChartError
from motive_django.forms import inputs


class Renaming:
    def __init__(self, form: Any, renamed: Mapping[str, str], *, has_rows: bool) -> None:
        inputs.require_fields(form, renamed.values(), "renamed")
        declared = inputs.declared_fields(form)
        for old in renamed.keys() & declared.keys():
            raise ChartError(f'{form.__name__}: `renamed` says that "{old}" is an old name, but it is still a field.')
        self.has_rows = has_rows
        self.files = {old: new for old, new in renamed.items() if new in inputs.file_fields_of(declared)}
        self.inputs = dict(renamed)  # a field may have several, such as `when_0` and `when_1`
        for old, new in renamed.items():
            for name in inputs.names_read_by(declared[new].widget, new) if new in declared else ():
                if name.startswith(new):
                    self.inputs[old + name.removeprefix(new)] = name

    def in_context(self, fields: Mapping[str, Any], page: str) -> Mapping[str, Any]:
        fields = _with_new_keys(fields, self.files)
        typed = fields.get(page)
        if not isinstance(typed, dict):
            return fields
        if not self.has_rows:
            return {**fields, page: _with_new_keys(typed, self.inputs)}
        rows = {key: _with_new_keys(row, self.inputs) if isinstance(row, dict) else row for key, row in typed.items()}
        return {**fields, page: rows}

    def in_post(self, post: Any, page: str) -> Any:
        """The inputs or the files of a post."""
        renamed = QueryDict(mutable=True) if isinstance(post, QueryDict) else MultiValueDict()
        for name, values in post.lists():
            prefix, _dash, key = name.rpartition("-")
            is_old = name.startswith(f"{page}-") and key in self.inputs
            renamed.setlist(f"{prefix}-{self.inputs[key]}" if is_old else name, values)
        return renamed


def _with_new_keys(values: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    """Where both names have a value, the new one's is kept."""
    found = {key: value for key, value in values.items() if key not in names}
    for old in (key for key in values if key in names):
        if not found.get(names[old]):
            found[names[old]] = values[old]
    return found
