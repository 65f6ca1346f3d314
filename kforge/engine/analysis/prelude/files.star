"""Files, runfiles, and the form in which a rule sees a dependency."""

load("values.star", "DefaultInfo", "EMPTY", "depset", "depset_of_file", "is_file", "type")

BIN = struct(path = "kforge-bin")
_SOURCES = struct(path = "")

def make_file(path, owner):
    is_source = not path.startswith("kforge-bin/")
    short_path = path.removeprefix("kforge-bin/")
    dirname, _, basename = path.rpartition("/")
    return struct(
        path = path,
        short_path = ".." + short_path[8:] if short_path.startswith("external/") else short_path,
        dirname = dirname or ".",
        basename = basename,
        extension = basename.rpartition(".")[2] if "." in basename else "",
        is_source = is_source,
        is_directory = False,
        root = _SOURCES if is_source else BIN,
        owner = owner,
    )

def path_of(file, what):
    if not is_file(file):
        fail("%s must be a File, not a %s" % (what, type(file)))
    return file.path

def make_runfiles(files):
    return struct(
        files = files,
        merge = lambda other: _merge(files, [other]),
        merge_all = lambda others: _merge(files, others),
    )

def _merge(files, others):
    return make_runfiles(depset(transitive = [files] + [other.files for other in others]))

NO_RUNFILES = make_runfiles(EMPTY)

def default_info(label, files, runfiles, executable):
    return struct(
        kforge_provider = DefaultInfo,
        label = label,
        files = files,
        default_runfiles = runfiles,
        data_runfiles = runfiles,
        files_to_run = struct(executable = executable, kforge_runfiles = runfiles.files.kforge_ref),
    )

def file_target(file, label):
    return {DefaultInfo: default_info(label, depset_of_file(file), NO_RUNFILES, file)}
