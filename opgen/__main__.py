"""Where the `opgen` command starts."""

import gc


def main() -> None:
    # Importing makes many objects and no garbage. Searching them, then and at exit, would be a fifth of `new-op`.
    gc.disable()
    from opgen import cli

    gc.freeze()
    gc.enable()
    try:
        cli.main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
