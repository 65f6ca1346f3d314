"""Reads the pins file that kforge/tuning/pins.py writes."""

load(":axes.bzl", "CHOICES", "SYSTEM_COMPILER", "TRANSLATION", "default_point")

VERSION = 1
FALLBACK = "otherwise"  # in place of a case, when the declared fallback was wrong

_FIELDS = {
    "kernel": "string",
    "params": "dict",
    "compiler": "string",
    "fp": "string",
    "vectorize": "string",
    "source": "string",
    "device": "string",
}

def _is_table(value):
    return type(value) == "dict" and all([type(entry) == "dict" for entry in value.values()])

def _fault(pin):
    for field, kind in _FIELDS.items():
        if type(pin.get(field)) != kind:
            return "lacks a %s called %r" % (kind, field)
    allowed = {"compiler": CHOICES["compilers"] + [SYSTEM_COMPILER], "fp": CHOICES["fp"], "vectorize": CHOICES["vectorize"]}
    for field, values in allowed.items():
        if pin[field] not in values:
            return "has the unknown %s %r" % (field, pin[field])
    if pin.get("via", "mlir") not in CHOICES["via"]:
        return "has the unknown via %r" % (pin["via"],)
    if type(pin.get("fusion", "")) != "string":
        return "has a fusion that is no string"
    if [value for value in pin["params"].values() if type(value) not in ("int", "float", "bool", "string")]:
        return "has a param that is no number or string"
    return None

def read_pins(ctx, file):
    """Target to case to pin. A file that is missing or empty has none."""
    text = ctx.read(file) or ""
    if not text.strip():
        return {}

    def refuse(problem, fix = "mend it, or delete it and run `kforge tune --pin %s`" % str(ctx.label)):
        fail("%s %s\n  fix: %s" % (file.short_path, problem, fix))

    pins = json.decode(text, default = None)
    if type(pins) != "dict":
        refuse("has merge conflicts" if "<<<<<<<" in text else "is not a JSON object")
    if type(pins.get("version")) == "int" and pins["version"] > VERSION:
        refuse("has version %d, and this kforge reads version %d" % (pins["version"], VERSION), "upgrade kforge")
    targets = pins.get("targets")
    if pins.get("version") != VERSION or not _is_table(targets) or not all([_is_table(each) for each in targets.values()]):
        refuse('is not a pins file: it needs "version": %d and "targets"' % VERSION)
    for target, cases in targets.items():
        for case, pin in cases.items():
            if _fault(pin):
                refuse("has a pin, for %s and the case %r, that %s" % (target, case, _fault(pin)))
    return targets

def pinned_point(matrix, recipes, pin):
    """The point that a pin records; None if its kernel is no longer among `recipes`."""
    recipe = recipes.get(pin["kernel"])
    if not recipe:
        return None
    point = default_point(matrix, pin["kernel"], recipe)
    point |= {name: value for name, value in pin["params"].items() if name in recipe.params}
    point |= {"fp": pin["fp"], "vectorize": pin["vectorize"]}
    point |= {name: pin[name] for name in TRANSLATION if name in pin and name in point}

    # PATH need not have a compiler that was measured from the locks.
    if matrix.toolchain == "system" and pin.get("toolchain") != "system" and recipe.backend == "cpu":
        return point | {"compiler": recipe.compiler or SYSTEM_COMPILER}
    return point | ({"compiler": pin["compiler"]} if pin["compiler"] in recipe.compilers else {})
