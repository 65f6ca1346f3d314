"""What a module tells the runtime about itself. The layouts mirror runtime/module.h."""

import enum
from collections.abc import Collection, Sequence
from typing import NamedTuple

from kforge.emulator.retarget import ir
from kforge.emulator.retarget.locations import Location

_SITE = "%kfemu.Site"
TYPES = [
    f"{_SITE} = type {{ [4 x i64], ptr, i64, i32, i16, i16 }}",
    "%kfemu.Variable = type { ptr, ptr, ptr, i64, i64 }",
    "%kfemu.Kernel = type { ptr, ptr, ptr, i64, ptr, i64, ptr, i64, [3 x i32] }",
]
# A GPU's widest access. Types may claim more, but nothing depends on it.
_MAX_ALIGNMENT = 16


class Flag(enum.IntFlag):
    NONE = 0
    READ = 1
    WRITE = 2
    ATOMIC = 4
    POLLS = 8
    ACQUIRES = 16
    SWAPS = 32
    COPIES = 64
    MAY_BE_UNSET = 128
    RELEASES = 256
    ASYNC_PROXY = 512
    NEEDS_NO_FENCE = 1024
    REPEATED = 2048


class Fence(enum.IntFlag):
    """As in runtime/races.h."""

    RELEASING = 1
    ACQUIRING = 2
    BEYOND_BLOCK = 4
    OF_SHARED = 8
    OF_GLOBAL = 16

    @classmethod
    def of(cls, words: Collection[str]) -> "Fence":
        """From PTX's modifiers, or LLVM's keywords."""
        lacking = {"acquire": cls.RELEASING, "release": cls.ACQUIRING, "cta": cls.BEYOND_BLOCK}
        lacking["global"] = cls.OF_SHARED
        flags = ~cls(0)
        for word in words:
            flags &= ~(cls.OF_GLOBAL if "shared" in word else lacking.get(word, cls(0)))
        return flags


class Space(enum.IntEnum):
    GLOBAL = 0
    CONSTANT = 1
    SHARED = 2
    EXTERNAL = 3
    LOCAL = 4
    MANAGED = 6


class Access(NamedTuple):
    """What a site does to memory. The default, nothing, is for barriers and other calls."""

    size: str = "0"
    alignment: int = 1
    flags: Flag = Flag.NONE

    @property
    def check(self) -> str:
        """The runtime function that turns its pointer into the one to use."""
        return "kfemu_access_polling" if self.flags & Flag.POLLS else "kfemu_access"


class Arch(NamedTuple):
    number: int
    suffix: str  # "a" adds the instructions that only this architecture has

    @classmethod
    def named(cls, name: str) -> "Arch":
        digits = name.removeprefix("sm_").rstrip("af")
        return cls(int(digits), name.removeprefix(f"sm_{digits}"))

    def __str__(self) -> str:
        return f"sm_{self.number}{self.suffix}"

    def has(self, needed: "Arch") -> bool:
        return self == needed if needed.suffix else self.number >= needed.number


class Tables:
    def __init__(self, arch: Arch) -> None:
        self.arch = arch
        self._constants: dict[str, str] = {}
        self._strings: dict[str, str] = {}
        self._sites: list[str] = []
        self._variables: list[str] = []
        self._kernels: list[str] = []
        self._lists: list[str] = []
        self._blocks: list[dict[str, None]] = []
        self._declarations: dict[str, str] = {}

    def string(self, text: str) -> str:
        return self._strings.setdefault(text, f"@kfemu.text.{len(self._strings)}")

    def constant(self, definition: str) -> str:
        """The name of a constant, given its type and value."""
        return self._constants.setdefault(definition, f"@kfemu.constant.{len(self._constants)}")

    def call(self, type_: str, function: str, *arguments: ir.Value, pure: bool = False) -> str:
        """The instruction that calls the runtime, or an intrinsic, which needs no declaration."""
        if not function.startswith("llvm."):
            types = ", ".join(argument.type for argument in arguments)
            effects = " willreturn memory(none)" if pure else ""
            self._declarations[function] = f"declare {type_} @{function}({types}) nounwind{effects}"
        return f"call {type_} @{function}({', '.join(map(str, arguments))})"

    def site(self, access: Access, location: Location, function: int) -> ir.Value:
        flags = access.flags | (Flag.MAY_BE_UNSET if location.in_cub else 0)
        flags |= Flag.REPEATED if location.in_triton and flags == Flag.READ else 0
        self._sites.append(
            f"{_SITE} {{ [4 x i64] zeroinitializer, ptr {self.string(location.text)}, "
            f"i64 {access.size}, i32 {function}, "
            f"i16 {min(access.alignment, _MAX_ALIGNMENT) - 1}, i16 {int(flags)} }}"
        )
        index = len(self._sites) - 1
        return ir.Value("ptr", f"getelementptr ({_SITE}, ptr @kfemu.sites, i64 {index})")

    def block(self) -> tuple[ir.Value, dict[str, None]]:
        """The flag that says that a block ran, and its lines, for the caller to fill in."""
        self._blocks.append({})
        flag = f"getelementptr (i8, ptr @kfemu.reached, i64 {len(self._blocks) - 1})"
        return ir.Value("ptr", flag), self._blocks[-1]

    def variable(self, symbol: str, name: str, size: str, space: Space) -> int:
        self._variables.append(
            f"%kfemu.Variable {{ ptr {self.string(ir.plain_name(symbol))}, "
            f"ptr {self.string(name)}, ptr {symbol}, i64 {size}, i64 {int(space)} }}"
        )
        return len(self._variables) - 1

    def kernel(
        self,
        symbol: str,
        name: str,
        thunk: str,
        max_threads: int,
        cluster: Sequence[int],
        shared: Sequence[int],
        argument_types: Sequence[str],
    ) -> None:
        entries = [
            f"ptr getelementptr (%kfemu.Variable, ptr @kfemu.variables, i64 {index})"
            for index in shared
        ]
        shared_list = f"@kfemu.shared.{len(self._lists)}"
        self._lists.append(_array(shared_list, "constant", "ptr", entries))
        sizes = [f"i64 {ir.size_of(type_)}" for type_ in argument_types]
        size_list = f"@kfemu.sizes.{len(self._lists)}"
        self._lists.append(_array(size_list, "constant", "i64", sizes))
        extents = ", ".join(f"i32 {extent}" for extent in cluster)
        self._kernels.append(
            f"%kfemu.Kernel {{ ptr {self.string(ir.plain_name(symbol))}, ptr {self.string(name)}, "
            f"ptr {thunk}, i64 {max_threads}, ptr {shared_list}, i64 {len(entries)}, "
            f"ptr {size_list}, i64 {len(sizes)}, [3 x i32] [{extents}] }}"
        )

    def definitions(self) -> list[str]:
        """The tables, and the function through which the host half registers them.

        clang links this module into the host half and makes that function private, so each object
        has its own.
        """
        register = self.call("ptr", "kfemu_register", ir.Value("ptr", "@kfemu.module"))
        texts = ("".join(f"{line}\n" for line in lines) for lines in self._blocks)
        return [
            _array("@kfemu.lines", "constant", "ptr", [f"ptr {self.string(t)}" for t in texts]),
            f"@kfemu.reached = internal global [{len(self._blocks)} x i8] zeroinitializer",
            _array("@kfemu.sites", "global", _SITE, self._sites),
            _array("@kfemu.variables", "constant", "%kfemu.Variable", self._variables),
            _array("@kfemu.kernels", "constant", "%kfemu.Kernel", self._kernels),
            *self._lists,
            *(f"{name} = private constant {text}" for text, name in self._constants.items()),
            "@kfemu.module = internal constant { i64, ptr, i64, ptr, i64, ptr, i64, ptr, ptr } "
            f"{{ i64 {self.arch.number}, ptr @kfemu.kernels, i64 {len(self._kernels)}, "
            f"ptr @kfemu.variables, i64 {len(self._variables)}, "
            f"ptr @kfemu.reached, i64 {len(self._blocks)}, ptr null, ptr @kfemu.lines }}",
            *(
                f'{name} = private constant [{len(text) + 1} x i8] c"{ir.escape(text)}\\00"'
                for text, name in self._strings.items()
            ),
            "define ptr @__cudaRegisterFatBinary(ptr %unused) {",
            f"  %handle = {register}",
            "  ret ptr %handle",
            "}",
            *self._declarations.values(),
        ]


def _array(name: str, kind: str, element: str, entries: Sequence[str]) -> str:
    body = ",".join(f"\n  {entry}" for entry in entries)
    return f"{name} = internal {kind} [{len(entries)} x {element}] [{body}]"
