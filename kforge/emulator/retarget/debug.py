"""Line tables for a debugger: each instruction gets the user's line that it came from."""

from kforge.emulator.retarget.ir import escape
from kforge.emulator.retarget.locations import Location


class LineTables:
    def __init__(self) -> None:
        self._nodes: dict[str, int] = {}
        file = self._file("kernel")
        self._unit = self._node(
            f"distinct !DICompileUnit(language: DW_LANG_C_plus_plus_14, file: {file}, "
            "emissionKind: FullDebug)"
        )

    def function(self, name: str, symbol: str, location: Location) -> str:
        path, line = _place(location)
        return self._node(
            f'distinct !DISubprogram(name: "{escape(name)}", linkageName: "{escape(symbol)}", '
            f"file: {self._file(path)}, line: {line}, type: !DISubroutineType(types: !{{}}), "
            f"spFlags: DISPFlagDefinition | DISPFlagLocalToUnit, unit: {self._unit})"
        )

    def attach(self, instructions: list[str], function: str, location: Location) -> list[str]:
        path, line = _place(location)
        scope = (
            f"!DILexicalBlockFile(scope: {function}, file: {self._file(path)}, discriminator: 0)"
        )
        node = self._node(f"!DILocation(line: {line}, scope: {self._node(scope)})")
        return [f"{text}, !dbg {node}" if _is_whole(text) else text for text in instructions]

    def definitions(self) -> list[str]:
        version = self._node('!{i32 2, !"Debug Info Version", i32 3}')
        return [
            f"!llvm.dbg.cu = !{{{self._unit}}}",
            f"!llvm.module.flags = !{{{version}}}",
            *(f"!{number} = {text}" for text, number in self._nodes.items()),
        ]

    def _file(self, path: str) -> str:
        return self._node(f'!DIFile(filename: "{escape(path)}", directory: ".")')

    def _node(self, text: str) -> str:
        return f"!{self._nodes.setdefault(text, len(self._nodes))}"


def _place(location: Location) -> tuple[str, str]:
    path, _, line = next(iter(location.own_lines), "kernel:0").rpartition(":")
    return path, line


def _is_whole(text: str) -> bool:
    """Not a label, nor one of the lines of a `switch`."""
    return text.startswith("  ") and text[2:3] not in " ]" and not text.endswith("[")
