"""`rule`, `attr`, and what a BUILD file calls."""

load("host", "host_define", "host_package", "host_target")
load("values.star", "is_label", "label_function")

_EMPTY = {
    "bool": False,
    "int": 0,
    "int_list": [],
    "label_keyed_string_dict": {},
    "label_list": [],
    "output_list": [],
    "string": "",
    "string_dict": {},
    "string_keyed_label_dict": {},
    "string_list": [],
    "string_list_dict": {},
}

def _unsupported(what):
    return lambda *_arguments, **_named: fail(
        what + " are not supported\n  fix: see docs/bazel.md for what to use instead",
    )

def _attribute(kind):
    def declare(
            default = None,
            doc = "",
            *,
            mandatory = False,
            values = [],
            allow_empty = True,
            allow_files = None,
            allow_single_file = None,
            providers = [],
            executable = False,
            cfg = None,
            aspects = []):
        if aspects:
            _unsupported("aspects")()
        if cfg not in (None, "exec", "host", "target"):
            _unsupported("transitions")()
        if type(default) == "function":
            _unsupported("computed defaults")()
        if default and kind in ("label", "label_list"):
            Label = label_function(None, None)  # that of the file being evaluated
            default = Label(default) if kind == "label" else [Label(each) for each in default]
        return struct(
            schema = {
                "kind": kind,
                "default": _EMPTY.get(kind) if default == None else default,
                "mandatory": mandatory,
                "values": values,
                "allow_empty": allow_empty,
                "allow_files": allow_single_file or allow_files or False,
            },
            doc = doc,
            single = bool(allow_single_file),
            executable = executable,
            providers = [providers] if providers and type(providers[0]) != "list" else providers,
        )

    return declare

attr = struct(**{kind: _attribute(kind) for kind in list(_EMPTY) + ["label", "output", "value"]})

_COMMON = {
    "name": attr.string(mandatory = True),
    "visibility": attr.value(),
    "tags": attr.string_list(),
    "testonly": attr.bool(),
    "deprecation": attr.string(),
    "features": attr.string_list(),
    "licenses": attr.string_list(),
    "target_compatible_with": attr.value(),
    "exec_compatible_with": attr.value(),
    "applicable_licenses": attr.value(),
    "compatible_with": attr.value(),
    "exec_properties": attr.string_dict(),
}
_EXECUTABLE = {"args": attr.string_list(), "env": attr.string_dict()}
_TEST = _EXECUTABLE | {
    "size": attr.string(default = "medium", values = ["small", "medium", "large", "enormous"]),
    "timeout": attr.string(values = ["short", "moderate", "long", "eternal"]),
    "local": attr.bool(),
    "flaky": attr.bool(),
    "shard_count": attr.int(),
    "env_inherit": attr.string_list(),
}

def rule(
        implementation,
        *,
        attrs = {},
        executable = False,
        test = False,
        outputs = {},
        doc = "",
        provides = [],
        fragments = [],
        toolchains = [],
        cfg = None):
    if cfg:
        _unsupported("transitions")()
    if toolchains:
        _unsupported("toolchain types")()
    for name, value in attrs.items():
        if not hasattr(value, "schema"):
            fail("attribute %r must be declared with attr.string(), attr.label() or the like" % name)
    if type(outputs) != "dict":
        fail('outputs must be a dict, such as {"header": "%{name}.h"}')
    attrs = _COMMON | (_TEST if test else _EXECUTABLE if executable else {}) | attrs
    definition = struct(
        id = host_define(json.encode({
            "attributes": {name: value.schema for name, value in attrs.items()},
            "executable": executable or test,
            "test": test,
            "outputs": outputs,
            "provides": [provider(kforge_definition = True).id for provider in provides],
        })),
        implementation = implementation,
        doc = doc,
        attrs = attrs,
        executable = executable or test,
        provides = provides,
        defaults = {name: value.schema["default"] for name, value in attrs.items()},
        no_files = {name: [] for name, value in attrs.items() if "label" in value.schema["kind"]},
        no_file = {name: None for name, value in attrs.items() if value.single},
        no_executable = {name: None for name, value in attrs.items() if value.executable},
        output_kinds = {n: v.schema["kind"] for n, v in attrs.items() if "output" in v.schema["kind"]},
    )
    keyed_by_label = [n for n, v in attrs.items() if v.schema["kind"] == "label_keyed_string_dict"]

    def instantiate(*positional, kforge_definition = False, **values):
        if kforge_definition:
            return definition
        if positional:
            fail('a rule takes only named arguments\n  fix: write name = "..."')
        for name in keyed_by_label:
            if type(values.get(name)) == "dict":
                values[name] = {"@" + k.kforge_label.removeprefix("@") if is_label(k) else k: v for k, v in values[name].items()}
        host_target(json.encode([definition.id, values, call_stack()]))
        return None

    return instantiate

def definition_id(value):
    """The number of a rule or provider, by which the host learns the name that it was given."""
    if type(value) == "function" and repr(value).endswith((".star.instantiate", ".star.construct")):
        return value(kforge_definition = True).id
    return None

def host_function(name):
    return lambda *arguments, **named: json.decode(
        host_package(json.encode([name, arguments, named, call_stack()])),
    )

glob = host_function("glob")
package = host_function("package")
exports_files = host_function("exports_files")
licenses = host_function("licenses")
package_name = host_function("package_name")
repository_name = host_function("repository_name")
existing_rule = host_function("existing_rule")
existing_rules = host_function("existing_rules")

# These shape the graph of targets and make no action, so the analyser itself reads them.
alias = rule(None, attrs = {"actual": attr.label(mandatory = True, allow_files = True)})
test_suite = rule(None, attrs = {"tests": attr.label_list()})
package_group = rule(None, attrs = {"packages": attr.string_list(), "includes": attr.label_list()})
config_setting = rule(None, attrs = {
    "values": attr.string_dict(),
    "define_values": attr.string_dict(),
    "constraint_values": attr.value(default = []),
})

aspect = _unsupported("aspects")
transition = _unsupported("transitions")
repository_rule = _unsupported("repository rules written in Starlark")
module_extension = _unsupported("module extensions")
macro = _unsupported("symbolic macros")
toolchain = _unsupported("toolchain types")
platform = _unsupported("platforms")
constraint_setting = platform
constraint_value = platform
use_extension = module_extension
register_toolchains = toolchain

def _no_platform_common(*_arguments, **_named):
    fail("platform_common is not supported\n  fix: return a provider of your own; for Make variables, use --define")

platform_common = struct(
    ConstraintSettingInfo = _no_platform_common,
    ConstraintValueInfo = _no_platform_common,
    PlatformInfo = _no_platform_common,
    TemplateVariableInfo = _no_platform_common,
    ToolchainInfo = _no_platform_common,
)

def package_relative_label(input):
    return label_function(repository_name().removeprefix("@"), package_name())(input)

def use_repo_rule(_file, name):
    return host_function(name)

def visibility(_value):
    """Accepted for Bazel's sake: any file may load any .bzl file."""
