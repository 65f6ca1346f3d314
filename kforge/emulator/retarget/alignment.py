"""The alignment that a GPU needs for an access, from the type that the source gave it.

For `*(float4*)&tile[i]` clang claims only the alignment that it can prove from `tile`. nvcc trusts
the cast, and makes an access that traps. The cast's type survives in the alias-analysis tag.
"""

import re
from collections.abc import Mapping

_WHOLE_OBJECT = re.compile(r"!\{(!\d+), \1, i64 0, i64 \d+")
_SCALAR = re.compile(r'!\{!\d+, i64 ([248]), !"[^"]*"\}')
_VECTOR = re.compile(
    r'!\{!\d+, i64 (\d+), !"_ZTS\d+'
    r'(?:u?(?:char|short|int|long|longlong)|float|double)[24](?:_\w+)?"'
)


def alignment_of(tag: str | None, metadata: Mapping[str, str]) -> int:
    """1 unless the tag is of a scalar, or one of CUDA's vector types, that is no struct's field."""
    access = _WHOLE_OBJECT.match(metadata.get(tag or "", ""))
    type_ = metadata[access[1]] if access else ""
    found = _SCALAR.match(type_) or _VECTOR.match(type_)
    return int(found[1]) if found else 1
