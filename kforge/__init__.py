"""kforge: a build system for ML kernels. `load` and `load_model` are its Python API."""

TYPE_CHECKING = False  # Importing `typing` would cost a no-op build a tenth of its time.
if TYPE_CHECKING:
    from kforge.runtime import load
    from kforge.runtime.models import load_model

__all__ = ["load", "load_model"]
__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    if name == "load":
        from kforge.runtime import load

        return load
    if name == "load_model":
        from kforge.runtime.models import load_model

        return load_model
    raise AttributeError(f"module 'kforge' has no attribute {name!r}")
