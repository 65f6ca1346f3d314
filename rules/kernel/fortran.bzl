"""Fortran as a language of the `kernel` rule. A file is compiled after those whose modules it uses."""

load("//rules/cc:cc.bzl", "cc")

def _statements(text):
    """Each statement's words, in lower case. Strings get no care, as none holds a `use`."""
    lines = [line.partition("!")[0].strip() for line in text.removeprefix("\ufeff").lower().splitlines()]
    joined = "\n".join([line for line in lines if line]).replace("&\n&", "").replace("&\n", " ")
    for mark in ",():".elems():
        joined = joined.replace(mark, " ")
    return [statement.split() for statement in joined.replace(";", "\n").splitlines()]

def _scan(ctx, src):
    """The module files that compiling a source writes, and those that it reads."""
    written, read, module = {}, {}, None
    for words in _statements((ctx.read(src, exact = False) if src.is_source else "") or ""):
        if len(words) < 2 or "=" in words:
            continue
        if words[0] == "use" and words[1] != "intrinsic":
            read[words[2 if words[1:-1][:1] == ["non_intrinsic"] else 1] + ".mod"] = None
        elif words[0] == "module" and len(words) == 2:
            module = words[1]
            written[module + ".mod"] = None
        elif words[0] == "submodule" and len(words) in (3, 4):
            module = None
            read["@".join(words[1:-1]) + ".smod"] = None
            written["%s@%s.smod" % (words[1], words[-1])] = None
        elif module and "module" in words[:-2] and words[0] != "end" and ("function" in words or "subroutine" in words):
            written[module + ".smod"] = None
    return struct(written = list(written), read = [name for name in read if name not in written])

def _in_order(sources, scans):
    """Each source with those that it needs, directly or not, after all of those."""
    owners = {}
    for src in sources:
        for name in scans[src.path].written:
            if name in owners:
                fail("%s and %s both define the module %s\n  fix: rename one" % (owners[name].short_path, src.short_path, name.rpartition(".")[0]))
            owners[name] = src
    needs = {}
    for _ in sources:
        for src in sources:
            direct = [owners[name].path for name in scans[src.path].read if name in owners]
            if src.path not in needs and all([path in needs for path in direct]):
                needs[src.path] = {path: None for each in direct for path in [each] + list(needs[each])}
    stuck = [src.short_path for src in sources if src.path not in needs]
    if stuck:
        fail("there is a cycle among the modules of %s\n  fix: move what they share to a module of its own" % ", ".join(stuck))
    return needs

def compile_fortran(ctx, src, unit):
    """Compiles all the unit's Fortran when it is given the first."""
    sources = {file.path: file for file in unit.srcs if file.extension == "f90"}
    if src.path != list(sources)[0]:
        return struct(files = [], ir = [], links = [])
    scans = {path: _scan(ctx, file) for path, file in sources.items()}
    folder = unit.folder + "/modules"
    modules = {path: [ctx.actions.declare_file("%s/%s" % (folder, name)) for name in scan.written] for path, scan in scans.items()}
    objects = []
    for path, needed in _in_order(sources.values(), scans).items():
        inputs = [file for other in needed for file in modules[other]]
        files = modules[path] + inputs
        flags = ["-J" + files[0].dirname] if files else []
        name = "fortran_%d_%s" % (list(sources).index(path), sources[path].basename)
        objects.append(unit.compile(name, sources[path], flags, inputs, modules[path]))
    return struct(files = objects, ir = [], links = [cc.fortran_runtime(ctx)])
