"""Read from a CUDA core dump which kernels were running, and which one faulted.

The layout is that of the toolkit's cudacoredump.h. vLLM's image has no cuda-gdb, so the few tables are read here.
"""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator
from typing import NamedTuple

_MAGIC, _CORE_FOR_CUDA = b"\x7fELF\x02\x01", (4, 0xBE)
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_SYMBOLS, _FUNCTION = 2, 2
_CUBIN, _SMS, _GRIDS, _WARPS = (0x80000000 + number for number in (7, 11, 12, 14))


class Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class Symbols(NamedTuple):
    """The kernels' names as the linker has them."""

    running: list[str]
    faulted: list[str]


def read(path: str) -> Symbols:
    """Raise ValueError for a file that is not a whole CUDA core dump."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            if data[:6] != _MAGIC or struct.unpack_from("<HH", data, 16) != _CORE_FOR_CUDA:
                raise ValueError("it is no CUDA core dump")
            return _symbols(data)
        except (struct.error, IndexError, OverflowError):
            raise ValueError("the core dump is cut short or damaged") from None


def _symbols(data: mmap.mmap) -> Symbols:
    sections = [one for one in _sections(data, 0) if one.kind in (_CUBIN, _SMS, _GRIDS, _WARPS)]

    def rows(kind: int, layout: str) -> Iterator[tuple[int, ...]]:
        """Newer drivers add fields to the end of a row, so one that is too short for the layout is passed over."""
        for table in sections:
            if table.kind == kind and table.entry_size >= struct.calcsize(layout):
                for at in range(table.offset, table.offset + table.size, table.entry_size):
                    yield struct.unpack_from(layout, data, at)

    entries = {entry for (entry,) in rows(_GRIDS, "<24xQ")}
    # A warp that faulted may have ended before the dump. Its SM then still has the address.
    errors = {at for at, valid in rows(_WARPS, "<Q16xI") if valid} | {at for valid, at in rows(_SMS, "<12xIQ") if valid}
    running, faulted = set(), set()
    for cubin in sections:
        for start, size, name_at in _functions(data, cubin.offset) if cubin.kind == _CUBIN else ():
            if start in entries:
                running.add(_text(data, name_at))
            if any(start <= at < start + size for at in errors):
                faulted.add(_text(data, name_at))
    return Symbols(sorted(running), sorted(faulted))


def _sections(data: mmap.mmap, base: int) -> Iterator[Section]:
    (table,), (count,) = struct.unpack_from("<Q", data, base + 40), struct.unpack_from("<H", data, base + 60)
    if not table:
        raise struct.error
    # A busy GPU has more sections than the header can count, and the first of them then has their number.
    for number in range(count or Section(*_SECTION.unpack_from(data, base + table)).size):
        yield Section(*_SECTION.unpack_from(data, base + table + number * _SECTION.size))


def _functions(data: mmap.mmap, base: int) -> Iterator[tuple[int, int, int]]:
    """Yield the address and size of each function of a loaded cubin, and the place of its name."""
    sections = list(_sections(data, base))
    for table in sections:
        if table.kind == _SYMBOLS:
            start, names = base + table.offset, base + sections[table.link].offset
            for name, info, _, _, address, size in _SYMBOL.iter_unpack(data[start : start + table.size]):
                if info & 15 == _FUNCTION and address:
                    yield address, size, names + name


def _text(data: mmap.mmap, at: int) -> str:
    return data[at : data.find(b"\0", at)].decode(errors="replace")
