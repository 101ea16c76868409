"""Models as plain data: a zip of one JSON document and NumPy arrays.

Reading one runs nothing that it holds. It can name only the classes that the expected type's
annotations lead to, so renaming such a class or its fields changes the warehouse's format.
"""

import dataclasses
import io
import json
import zipfile
from collections.abc import Iterator
from datetime import date
from typing import Any, get_args, get_type_hints

import numpy as np
import pandas as pd
from pydantic import BaseModel
from scipy.sparse import csr_array

_DOCUMENT = "model.json"


def dump(model: object) -> bytes:
    """Equal models give equal bytes.

    >>> load(dump({"weights": np.arange(3)}), dict)
    {'weights': array([0, 1, 2])}
    """
    arrays: list[np.ndarray] = []
    document = json.dumps(_encode(model, arrays), separators=(",", ":"))
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), document, zipfile.ZIP_ZSTANDARD)
        for number, array in enumerate(arrays):
            np.save(saved := io.BytesIO(), array, allow_pickle=False)
            name = zipfile.ZipInfo(f"{number}.npy")
            archive.writestr(name, saved.getvalue(), zipfile.ZIP_ZSTANDARD)
    return content.getvalue()


def load(content: bytes, expected: Any) -> Any:
    classes = {kind.__name__: kind for kind in _classes(expected)}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:

        def decode(node: dict[str, Any]) -> Any:
            match node:
                case {"array": number}:
                    return np.load(io.BytesIO(archive.read(f"{number}.npy")), allow_pickle=False)
                case {"sparse": parts, "shape": shape}:
                    return csr_array(tuple(parts), shape)
                case {"index": labels}:
                    return pd.Index(labels, dtype=object)
                case {"tuple": items}:
                    return tuple(items)
                case {"pairs": pairs}:
                    return dict(pairs)
                case {"day": text}:
                    return date.fromisoformat(text)
                case {"class": name, "json": text}:
                    return classes[name].model_validate_json(text)
                case {"class": name, "fields": fields}:
                    return classes[name](**fields)
            raise ValueError(f"It holds something unknown: {', '.join(node)}.")

        return json.loads(archive.read(_DOCUMENT), object_hook=decode)


def _encode(thing: Any, arrays: list[np.ndarray]) -> Any:
    def each(things: Any) -> list[Any]:
        return [_encode(part, arrays) for part in things]

    match thing:
        case np.generic():
            return thing.item()
        case None | int() | float() | str():
            return thing
        case date():
            return {"day": thing.isoformat()}
        case csr_array():
            return {"sparse": each([thing.data, thing.indices, thing.indptr]), "shape": thing.shape}
        case pd.Index():
            return {"index": thing.tolist()}
        case BaseModel():
            return {"class": type(thing).__name__, "json": thing.model_dump_json()}
        case _ if names := _fields(type(thing)):
            fields = {name: getattr(thing, name) for name in names}
            return {"class": type(thing).__name__, "fields": _encode(fields, arrays)}
        case list():
            return each(thing)
        case tuple():
            return {"tuple": each(thing)}
        case dict():
            return {"pairs": [each(pair) for pair in thing.items()]}
    arrays.append(np.asarray(thing))  # NumPy refuses to save what isn't numbers
    return {"array": len(arrays) - 1}


def _fields(kind: Any) -> list[str]:
    """Of a dataclass or a named tuple."""
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return list(getattr(kind, "_fields", ()))


def _classes(hint: Any) -> Iterator[Any]:
    if isinstance(hint, type) and issubclass(hint, BaseModel):
        yield hint
    elif isinstance(hint, type) and _fields(hint):
        yield hint
        for field in get_type_hints(hint).values():
            yield from _classes(field)
    for argument in get_args(hint):
        yield from _classes(argument)
