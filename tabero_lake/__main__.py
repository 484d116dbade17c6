"""The process of the `tabero-lake` command."""

import atexit
import gc


def run() -> None:
    # Imports make objects that last. Searching them for garbage, again and again and once more at the end, would
    # take a quarter of a short command's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)

    from tabero_lake.cli import main

    main(prog_name="tabero-lake")


if __name__ == "__main__":
    run()
