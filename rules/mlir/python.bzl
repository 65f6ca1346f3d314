"""The request that has the tensor compiler read a NumPy kernel."""

load(":mlir.bzl", "mlir", "schedule_of")

def translate(job, unit, command, outputs):
    """Runs `command` on the unit's `.py` sources. `outputs` maps the request's names to Files."""
    sources = [file for file in unit.srcs if file.extension == "py"]
    request = {
        "sources": [file.path for file in sources],
        "label": str(unit.label),
        "contract": unit.op.contract.path,
        "where": unit.where,
        "backend": schedule_of(unit.backend),
        "types": unit.types,
        "params": unit.params,
        "fp": unit.fp,
        "via": unit.via,
        "fusion": unit.fusion,
    }
    mlir.compiler(job, command, request, sources + [unit.op.contract], outputs)
