"""Labels, depsets and providers, made of structs and closures."""

load("builtins.star", "plain_json", "plain_str", "plain_type")
load("host", "host_decode", "host_define", "host_print", "host_resolve", "host_set")

_SELECT = "\x00select"  # on both sides of a select() that stands in a string

def _has(value, field):
    return plain_type(value) == "struct" and hasattr(value, field)

def is_label(value):
    return _has(value, "kforge_label")

def is_depset(value):
    return _has(value, "kforge_node")

def is_file(value):
    return _has(value, "is_source") and hasattr(value, "short_path")

def type(value):
    kind = plain_type(value)
    if kind == "string" and _SELECT in value:
        return "select"
    if kind != "struct":
        return kind
    if is_depset(value):
        return "depset"
    return "File" if is_file(value) else "Label" if is_label(value) else kind

def str(value):
    return value.kforge_label if is_label(value) else plain_str(value)

def print(*values, sep = " "):
    host_print(sep.join([str(value) for value in values]), call_stack())

def _decode(text, *given, **named):
    """The interpreter's own sorts the keys of a dict, and takes no `default`."""
    value, problem = host_decode(text)
    if problem and not given and "default" not in named:
        fail("json.decode: " + problem)
    return value if not problem else given[0] if given else named["default"]

json = struct(decode = _decode, encode = plain_json.encode)

def make_label(repository, package, name):
    # The first and last fields let the host find a label that was formatted into a string.
    return struct(
        kforge_label = ("@" + repository + "//" if repository else "//") + package + ":" + name,
        name = name,
        package = package,
        repo_name = repository,
        workspace_name = repository,
        workspace_root = "external/" + repository if repository else "",
        kforge_end = None,
    )

def label_function(repository, package):
    """`Label`, as the files of one package see it."""

    def Label(text):
        if is_label(text):
            return text
        return make_label(*plain_json.decode(host_resolve(plain_json.encode([text, repository, package]))))

    return Label

def _flatten(root, order, of_files):
    direct, children = root()
    if len(direct) == 1 and not children:  # as for every source file that a rule is given
        return list(direct)
    found = {}
    visited = {}
    stack = [(root, False)]
    for _ in range(2147483647):
        if not stack:
            break
        node, finished = stack.pop()
        if not finished and node in visited:
            continue
        direct, children = node()
        if finished or order == "preorder":
            for item in (reversed(direct) if order == "topological" else direct):
                found.setdefault(item.path if of_files else item, item)
        if not finished:
            visited[node] = None
            stack.append((node, True))
            stack.extend([
                (child, False)
                for child in (children if order == "topological" else reversed(children))
            ])
    return reversed(found.values()) if order == "topological" else found.values()

def _depset(direct, children, order, ref):
    """`ref` is how the host knows a set of files: by a number, or by the path of its only file."""

    # A closure hashes by identity, so no comparison ever walks the graph.
    node = lambda: (direct, children)
    return struct(
        kforge_node = node,
        kforge_order = order,
        kforge_ref = ref,
        to_list = lambda: _flatten(node, order, ref != None),
    )

EMPTY = struct(kforge_node = None, kforge_order = "default", kforge_ref = 0, to_list = lambda: [])

def depset_of_file(file):
    return _depset([file], [], "default", file.path)

def depset(direct = None, order = "default", *, transitive = None):
    if order not in ("default", "postorder", "preorder", "topological"):
        fail("a depset's order is default, postorder, preorder or topological, not %r" % order)
    if direct and plain_type(direct) not in ("list", "tuple"):
        fail("depset() takes a list, not a %s\n  fix: pass depsets as transitive = [...]" % type(direct))
    parts = []
    for part in transitive or ():
        if not is_depset(part):
            fail("transitive takes a list of depsets, but holds a %s" % type(part))
        if part.kforge_node:
            parts.append(part)
    if not direct:
        if not parts:
            return EMPTY
        if len(parts) == 1 and parts[0].kforge_order == order:
            return parts[0]
    direct = list(direct or ())
    ref = None
    if is_file(direct[0]) if direct else parts[0].kforge_ref != None:
        refs = [file.path for file in direct] + [part.kforge_ref for part in parts]
        if None in refs:
            fail("a depset cannot mix files with other values")
        ref = refs[0] if len(refs) == 1 else host_set(plain_json.encode(refs))
    return _depset(direct, [part.kforge_node for part in parts], order, ref)

def provider(doc = None, *, fields = None, init = None):
    definition = struct(id = host_define("null"))

    def raw(**values):
        if fields != None:
            for name in values:
                if name not in fields:
                    fail("this provider has no field %r; it has %s" % (name, ", ".join(list(fields))))
        return struct(kforge_provider = construct, **values)

    def construct(*arguments, kforge_definition = False, **values):
        if kforge_definition:
            return definition
        return raw(**init(*arguments, **values)) if init else raw(*arguments, **values)

    return (construct, raw) if init else construct

def select(branches, no_match_error = ""):
    """A marker in a list, or in a string if it chooses one, so that `+` works as on its values."""
    if plain_type(branches) != "dict" or not branches:
        fail("select() takes a dict from conditions to values")
    marker = {"kforge_select": branches.items(), "error": no_match_error}
    if all([plain_type(value) == "string" for value in branches.values()]):
        return _SELECT + plain_json.encode(marker) + _SELECT
    return [marker]

DefaultInfo = provider(fields = ["files", "runfiles", "default_runfiles", "data_runfiles", "executable"])
OutputGroupInfo = provider()
RunEnvironmentInfo = provider(fields = ["environment", "inherited_environment"])
ReportInfo = provider(fields = ["sections"])
VerdictInfo = provider(fields = ["report"])
