"""onnx_node: one node of a model or of a pattern."""

def _is_constant(value):
    return all([type(item) in ("int", "float", "bool") for item in (value if type(value) in ("list", "tuple") else [value])])

def _names(what, names, constants = False):
    names = [names] if type(names) == "string" else names
    if type(names) not in ("list", "tuple") or not all([type(name) == "string" or (constants and _is_constant(name)) for name in names]):
        fail('onnx_node: cannot read the %s %r\n  fix: list the names of values, like ["x", "weight"]' % (what, names))
    return list(names)

def _for_json(value):
    """JSON has no infinities, which masks and bounds need."""

    def spell(item):
        return {"float": str(item)} if type(item) == "float" and str(item) in ("+inf", "-inf", "nan") else item

    return [spell(item) for item in value] if type(value) in ("list", "tuple") else spell(value)

def onnx_node(op_type, inputs, outputs, name = "", domain = None, attributes = {}, **more):
    """One node for an `onnx_model`, or for a pattern of an `onnx_rewrite`.

    Args:
      op_type: A standard operator, or a name from the model's `custom_ops`.
      inputs: The names of the values that it reads. `""` leaves out an optional one. A pattern may also give a number or a list of numbers.
      outputs: The names of the values that it defines.
      name: For messages and profiles. By default, `op_type` and its place in the list.
      domain: Needed only if several have `op_type`. The standard one is `""`.
      attributes: Its attributes: numbers, strings or lists. A type, as for `Cast`, may be `"f16"`.
      **more: More attributes, such as `axis = 1`.
    """
    if type(op_type) != "string" or type(name) != "string" or type(domain or "") != "string" or type(attributes) != "dict":
        fail('onnx_node: op_type, name and domain must be strings, and attributes a dict\n  fix: write it like onnx_node("Relu", ["x"], ["y"])')
    return {
        "op_type": op_type,
        "inputs": [_for_json(each) for each in _names("inputs", inputs, constants = True)],
        "outputs": _names("outputs", outputs),
        "name": name,
        "domain": domain,
        "attributes": {key: _for_json(value) for key, value in (attributes | more).items()},
    }

def are_nodes(value):
    """Whether it is a list of one or more `onnx_node`s."""
    fields = sorted(onnx_node("", [], []))
    return type(value) == "list" and value != [] and all([type(node) == "dict" and sorted(node) == fields for node in value])
