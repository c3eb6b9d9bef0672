"""``python -m tram.explorer [--port N] [--no-browser]``"""

import argparse

from tram.errors import OptionError
from tram.explorer import explore


def main() -> None:
    parser = argparse.ArgumentParser("python -m tram.explorer", description="Explore transformation models.")
    parser.add_argument("--port", type=int, default=0, metavar="N", help="by default, any free one")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    given = parser.parse_args()
    try:
        explore(port=given.port, browser=not given.no_browser, block=True)
    except (ImportError, OptionError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
