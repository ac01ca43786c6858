"""The `hushfed` command. Each command imports what it needs, so that `--help` answers at once.

This file imports nothing until `main` can catch a Ctrl-C.
"""

INTERRUPTED = 130


def main() -> None:
    try:
        from hushfed.cli.interrupts import ending_on_interrupt

        with ending_on_interrupt():
            from hushfed.cli.streams import guarded_streams

            with guarded_streams():
                from hushfed.cli.commands import run

                run()
    except KeyboardInterrupt:
        raise SystemExit(INTERRUPTED) from None


def __getattr__(name: str) -> object:
    if name != "app":
        raise AttributeError(f"module 'hushfed.cli' has no attribute {name!r}")
    from hushfed.cli.commands import app

    return app
