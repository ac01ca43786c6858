"""How large a table may be."""

from hushfed.task.errors import InputError

# A table is held in memory, so a very large one is refused with a message that says what to do.
MAX_BYTES = 4_000_000_000
MAX_ROWS = 20_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 100_000_000  # in a file whose cells pass through Python
# Tables pack 5 to 50 times smaller, and a file made to exhaust memory about 1,000 times.
MAX_PACKING, SMALL_UNPACKED = 200, 50_000_000
BLOCK = 1 << 20  # bytes to unpack at a time
MAX_LINE = 2_000_000  # bytes in a row of a text file, which sizes DuckDB's buffers
MAX_CELL = 131_072  # characters in a cell of a text file: the csv module's limit
MAX_PREAMBLE = 100  # rows above the header, each of which is tried with every separator


def check_shape(name: str, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"{name} has more than {MAX_COLUMNS:,} columns. Keep those you need.")
    if rows > MAX_ROWS:
        raise InputError(f"{name} has more than {MAX_ROWS:,} rows. Use a part of it.")
    if not rows:
        raise InputError(f"{name} has no rows of data. Export it again with its records.")
    if not columns:
        raise InputError(f"{name} has no named columns. Give it a header.")


def check_cells(name: str, rows: int, columns: int) -> None:
    if rows * columns > MAX_CELLS:
        raise InputError(f"{name} has more than {MAX_CELLS:,} cells. Save it as CSV UTF-8.")
    check_shape(name, max(rows, 1), columns)


def check_unpacked(name: str, unpacked: int, packed: int) -> None:
    if unpacked > MAX_BYTES:
        raise InputError(f"{name} unpacks to more than {MAX_BYTES / 1e9:g} GB. Use a part of it.")
    if unpacked > max(SMALL_UNPACKED, MAX_PACKING * packed):
        raise InputError(
            f"{name} unpacks to more than {MAX_PACKING} times its size. If it really is a table, "
            "save it as plain CSV."
        )
