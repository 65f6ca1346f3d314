"""After any sequence of edits and accidents, an incremental build equals a clean one.

A model of the workspace predicts every output after every step, and a clean build at another path
confirms the model at the end. KFORGE_SEEDS=100 tries more sequences.
"""

import os
import random
import shutil
import signal
import time

import pytest
from workspace import Workspace

PACKAGES = ["a", "b", "a/inner"]
RULES = """
Parts = provider()

def _join(ctx):
    parts = depset(ctx.files.srcs, transitive = [dep[Parts].files for dep in ctx.attr.deps])
    out = ctx.actions.declare_file(ctx.label.name + ".out")
    ctx.actions.run_shell(
        command = '{ echo "%s $1 ${WORD-}"; shift; cat /dev/null "$@" | %s; } > ' + out.path,
        arguments = [ctx.attr.mode] + sorted([file.path for file in parts.to_list()]),
        inputs = parts,
        outputs = [out],
    )
    return [DefaultInfo(files = depset([out])), Parts(files = depset([out], transitive = [parts]))]

join = rule(_join, attrs = {
    "srcs": attr.label_list(allow_files = True),
    "deps": attr.label_list(),
    "mode": attr.string(),
})
"""


class Model:
    def __init__(self, ws, rng):
        self.ws, self.rng = ws, rng
        self.sources, self.targets = {}, {}  # path -> text; (package, name) -> (glob, deps)
        self.macro, self.filter, self.fast, self.word = "m0", "cat", False, None
        self.subpackage = False  # whether a/inner has a BUILD file
        self.history = []
        ws.write({"BUILD": 'config_setting(name = "fast", define_values = {"fast": "1"})'})
        for _ in range(6):
            self.add_source()
        for _ in range(5):
            self.add_target()
        self.edit_macro()

    def flags(self):
        return ["//...", "--action_env=WORD", *(["--define=fast=1"] if self.fast else [])]

    def env(self):
        return {"WORD": self.word} if self.word else {}

    def expected(self):
        texts, parts = dict(self.sources), {}
        for (package, name), (suffix, deps) in self.targets.items():
            own = {path for path in self.sources if self.owner(path) == package}
            files = {path for path in own if path.endswith(suffix)}.union(*map(parts.get, deps))
            body = "".join(texts[path] for path in sorted(files))
            body = (
                body if self.filter == "cat" else "".join(x[:1] + "\n" for x in body.splitlines())
            )
            out = f"kforge-bin/{package}/{name}.out"
            texts[out] = f"{self.macro} {'fast' if self.fast else 'slow'} {self.word or ''}\n{body}"
            parts[package, name] = files | {out}
        return {path: text for path, text in texts.items() if path not in self.sources}

    def owner(self, path):
        return "a/inner" if self.subpackage and path.startswith("a/inner/") else path[0]

    def write_builds(self):
        for package in "ab":
            calls = [
                f'join(name = "{name}", srcs = glob(["**/*{suffix}"]), '
                f"deps = {[f'//{p}:{n}' for p, n in deps]}, visibility = ['//visibility:public'], "
                'mode = select({"//:fast": "fast", "//conditions:default": "slow"}))\n'
                for (owner, name), (suffix, deps) in self.targets.items()
                if owner == package
            ]
            self.put(f"{package}/BUILD", 'load("//:rules.bzl", "join")\n' + "".join(calls))

    def put(self, name, text):
        """Write a file, often in place and under the timestamp that it had, or an older one."""
        path = self.ws.path / name
        before = path.stat().st_mtime_ns if path.exists() else 10**18
        self.ws.write({name: text.encode()})
        if stamp := self.rng.choice([0, before, before - 10**12]):
            os.utime(path, ns=(stamp, stamp))

    def some(self, root):
        files = sorted(path for path in root.rglob("*") if path.is_file() and not path.is_symlink())
        return self.rng.sample(files, min(len(files), self.rng.randint(1, 4)))

    def text(self):
        return f"{self.rng.choice('xy')}{self.rng.randrange(3)}\n"  # few, so old states return

    def add_source(self):
        name = f"{self.rng.choice(PACKAGES)}/{self.rng.randrange(4)}{self.rng.choice(['.p', '.q'])}"
        self.sources[name] = self.text()
        self.put(name, self.sources[name])

    def edit_source(self):
        for name in self.rng.sample(sorted(self.sources), min(1, len(self.sources))):
            self.sources[name] = self.text()
            self.put(name, self.sources[name])

    def remove_source(self):
        for name in self.rng.sample(sorted(self.sources), min(1, len(self.sources))):
            del self.sources[name]
            (self.ws.path / name).unlink()

    def swap_sources(self):
        if len(self.sources) > 1:
            one, other = self.rng.sample(sorted(self.sources), 2)
            self.sources[one], self.sources[other] = self.sources[other], self.sources[one]
            for old, new in ((one, "spare"), (other, one), ("spare", other)):
                os.rename(self.ws.path / old, self.ws.path / new)

    def add_target(self):
        deps = self.rng.sample(list(self.targets), min(len(self.targets), self.rng.randrange(3)))
        key = self.rng.choice("ab"), f"t{len(self.targets)}"
        self.targets[key] = self.rng.choice([".p", ".q"]), deps
        self.write_builds()

    def edit_target(self):
        keys = list(self.targets)
        index = self.rng.randrange(len(keys))
        deps = self.rng.sample(keys[:index], min(index, self.rng.randrange(3)))
        self.targets[keys[index]] = self.rng.choice([".p", ".q"]), deps
        self.write_builds()

    def toggle_subpackage(self):
        self.subpackage = not self.subpackage
        if self.subpackage:
            self.put("a/inner/BUILD", "")
        else:
            (self.ws.path / "a/inner/BUILD").unlink()

    def edit_macro(self):
        self.macro, self.filter = f"m{self.rng.randrange(3)}", self.rng.choice(["cat", "cut -c1"])
        self.put("rules.bzl", RULES % (self.macro, self.filter))

    def change_flag(self):
        self.fast = not self.fast

    def change_environment(self):
        self.word = self.rng.choice([None, "one", "two"])

    def damage(self, root):
        for path in self.some(root):
            data, status = path.read_bytes(), path.stat()
            at = self.rng.randrange(len(data) or 1)
            flipped = data[:at] + bytes(byte ^ 1 for byte in data[at : at + 1]) + data[at + 1 :]
            if self.rng.random() < 0.25:
                path.unlink()
            else:
                path.write_bytes(self.rng.choice([flipped, flipped, data[:at]]))
                os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    def tamper_with_outputs(self):
        self.damage(self.ws.path / "kforge-bin")

    def damage_state(self):
        self.damage(self.ws.path / "kforge-out/state")

    def damage_cache(self):
        for _ in range(8):
            self.damage(self.ws.disk_cache)
        shutil.rmtree(self.ws.path / "kforge-bin", ignore_errors=True)

    def remove_state(self):
        """What is then reused, the graph included, comes from the disk cache."""
        self.history.append("remove_state")
        shutil.rmtree(self.ws.path / "kforge-out")

    def build_one_package(self):
        self.edit_source()
        self.ws.run("build", "//b:all", *self.flags()[1:], env=self.env())

    def stop_a_build(self):
        self.edit_macro()
        with self.ws.start("build", *self.flags(), env=self.env()) as process:
            if self.rng.random() < 0.7:
                process.stderr.readline()  # an action has started
            time.sleep(self.rng.random() * 0.03)
            process.send_signal(self.rng.choice([signal.SIGKILL, signal.SIGINT, signal.SIGTERM]))

    def edit_during_a_build(self):
        self.edit_macro()
        with self.ws.start("build", *self.flags(), env=self.env()) as process:
            for _ in process.stderr:
                self.edit_source()

    def step(self):
        edits = [
            *(self.add_source, self.edit_source, self.remove_source, self.swap_sources),
            *(self.add_target, self.edit_target, self.toggle_subpackage, self.edit_macro),
            *(self.change_flag, self.change_environment, self.build_one_package),
            *(self.tamper_with_outputs, self.damage_state, self.damage_cache),
            *(self.stop_a_build, self.edit_during_a_build),
        ]
        for edit in self.rng.sample(edits, self.rng.choice([1, 1, 2])):
            self.history.append(edit.__name__)
            edit()
        if self.rng.random() < 0.3:
            self.remove_state()

    def check(self, ws):
        ws.run("build", *self.flags(), env=self.env())
        expected = self.expected()
        assert {path: ws.read(path) for path in expected} == expected, self.history


@pytest.mark.parametrize("seed", range(int(os.environ.get("KFORGE_SEEDS", "3"))))
def test_an_incremental_build_equals_a_clean_one(ws, tmp_path, seed):
    model = Model(ws, random.Random(seed))
    model.check(ws)
    for _ in range(16):
        model.step()
        model.check(ws)
    shutil.copytree(ws.path, tmp_path / "clean", ignore=shutil.ignore_patterns("kforge-*"))
    model.check(Workspace(tmp_path / "clean", tmp_path / "empty-cache"))
