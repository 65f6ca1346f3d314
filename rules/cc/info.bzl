"""What a C or C++ library gives to the targets that depend on it."""

CcInfo = provider(
    doc = "What is needed to compile against a library and to link it, its dependencies included.",
    fields = {
        "headers": "depset of the Files that a compile may read.",
        "flags": "depset of preprocessor flags, one word each: `-Idir`, `-isystemdir`, `-DX=1`.",
        "links": "depset of `cc.linkable` values, dependents first.",
    },
)

def linkable(files = [], flags = [], inputs = [], alwayslink = False, flavour = "", runtime = [], branches = {}, checks = []):
    """One library's share of a link.

    Args:
      files: archives, objects and shared libraries.
      flags: for the compiler driver that links.
      inputs: Files that the flags name.
      alwayslink: link all members of the archives, used or not.
      flavour: "gpu" or "emulated", to take part only in links of that flavour.
      runtime: repositories whose lib/ folder holds shared libraries to run with.
      branches: for an emulated link, a GPU architecture to the `files` that were compiled for it.
      checks: what must hold before a program may link it: structs of a `tool`, and the `arguments`
        and `inputs` with which it says whether they do. See `require_checks`.
    """
    return struct(
        files = tuple(files),
        flags = tuple(flags),
        inputs = tuple(inputs),
        alwayslink = alwayslink,
        flavour = flavour,
        runtime = tuple(runtime),
        branches = tuple([(arch, tuple(its)) for arch, its in branches.items()]),
        checks = tuple(checks),
    )

def info(deps = [], headers = [], includes = [], defines = [], flags = [], links = []):
    """A CcInfo of the given parts, on top of the CcInfos in `deps`."""
    own_flags = ["-I" + folder for folder in includes] + ["-D" + text for text in defines] + flags
    return CcInfo(
        headers = depset(headers, transitive = [dep.headers for dep in deps]),
        flags = depset(own_flags, transitive = [dep.flags for dep in deps], order = "preorder"),
        links = depset(links, transitive = [dep.links for dep in deps], order = "topological"),
    )
