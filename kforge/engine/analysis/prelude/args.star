"""`ctx.actions.args()`, and the expansion of `$(...)` in attributes."""

load("values.star", "is_depset", "is_file", "str", "type")

_PLAIN = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789@%+=:,./_-"
_MISSING = struct()

def shell_quote(text):
    return text if text and not text.strip(_PLAIN) else "'" + text.replace("'", "'\\''") + "'"

def word(value):
    return value if type(value) == "string" else value.path if is_file(value) else str(value)

def _words(values, map_each, format_each, uniquify):
    words = []
    for value in values.to_list() if is_depset(values) else values:
        mapped = map_each(value) if map_each else word(value)
        if mapped != None:
            words.extend([mapped] if type(mapped) == "string" else mapped)
    if format_each:
        words = [format_each % each for each in words]
    return {each: None for each in words}.keys() if uniquify else words

def make_args():
    words = []
    param_file = {"format": "shell"}

    def add(name, value = _MISSING, *, format = None):
        name, value = ([], name) if value == _MISSING else ([name], value)
        if type(value) in ("list", "tuple", "depset"):
            fail("Args.add takes one value\n  fix: use add_all")
        words.extend(name + [format % word(value) if format else word(value)])
        return args

    def add_all(
            name,
            values = None,
            *,
            map_each = None,
            format_each = None,
            before_each = None,
            omit_if_empty = True,
            uniquify = False,
            terminate_with = None,
            expand_directories = True,
            allow_closure = False):
        name, values = ([], name) if values == None else ([name], values)
        items = _words(values, map_each, format_each, uniquify)
        if before_each != None:
            items = [each for item in items for each in (before_each, item)]
        if items or not omit_if_empty:
            words.extend(name + items + ([] if terminate_with == None else [terminate_with]))
        return args

    def add_joined(
            name,
            values = None,
            *,
            join_with,
            map_each = None,
            format_each = None,
            format_joined = "%s",
            omit_if_empty = True,
            uniquify = False,
            expand_directories = True,
            allow_closure = False):
        name, values = ([], name) if values == None else ([name], values)
        items = _words(values, map_each, format_each, uniquify)
        if items or not omit_if_empty:
            words.extend(name + [format_joined % join_with.join(items)])
        return args

    def use_param_file(param_file_arg, *, use_always = False):
        param_file.update(argument = param_file_arg, always = use_always)
        return args

    def set_param_file_format(format):
        if format not in ("shell", "multiline"):
            fail('a param file\'s format is "shell" or "multiline", not %r' % format)
        param_file["format"] = format
        return args

    args = struct(
        add = add,
        add_all = add_all,
        add_joined = add_joined,
        use_param_file = use_param_file,
        set_param_file_format = set_param_file_format,
        kforge_words = words,
        kforge_param_file = param_file,
    )
    return args

def args_text(args):
    """The arguments as a param file holds them."""
    quoted = args.kforge_param_file["format"] == "shell"
    return "".join([(shell_quote(each) if quoted else each) + "\n" for each in args.kforge_words])

def _substitute(text, replace, dollar):
    """Replace each `$(name)` and `$c`. `replace` gives None to leave one as it is."""
    done = []
    for _ in range(len(text) + 1):
        before, found, text = text.partition("$")
        done.append(before)
        if not found:
            break
        end = text.find(")") + 1 if text.startswith("(") else 1
        written, text = text[:end], text[end:]
        value = dollar if written == "$" else replace(written[1:-1] if end > 1 else written)
        done.append("$" + written if value == None else value)
    return "".join(done)

def expand_make_variables(attribute, text, variables):
    def replace(name):
        if name not in variables:
            fail("$(%s) in %s is not defined\n  fix: write $$ for a dollar sign" % (name, attribute))
        return variables[name]

    return _substitute(text, replace, "$")

def _rlocation(file):
    short = file.short_path
    return short[3:] if short.startswith("../") else "_main/" + short

def expand_location(text, files_of, short_paths, runfiles):
    """`files_of` gives the files of a label as written. `runfiles` goes before each short path."""
    spellings = {
        "execpath": lambda file: file.path,
        "location": lambda file: runfiles + file.short_path if short_paths else file.path,
        "rootpath": lambda file: runfiles + file.short_path,
        "rlocationpath": _rlocation,
    }

    def replace(call):
        function, _, label = call.partition(" ")
        spell = spellings.get(function.removesuffix("s"))
        if not spell or not label:
            return None
        files = files_of(label.strip())
        if len(files) != 1 and not function.endswith("s"):
            fail("$(%s) is %d files\n  fix: write $(%ss %s)" % (call, len(files), function, label))
        return " ".join([shell_quote(spell(file)) for file in files])

    return _substitute(text, replace, "$$") if "$(" in text else text
