"""The `btrkernels` command's entry point.

It lies outside the package because importing that imports torch, to register the operators, and a request
for help should not wait seconds for them.
"""

import importlib.util
import sys


def main() -> None:
    options = [word for word in sys.argv[1:] if word.startswith("-")]
    if (options == ["--help"] or len(sys.argv) == 1) and (spec := importlib.util.find_spec("btrkernels")):
        sys.modules.setdefault("btrkernels", importlib.util.module_from_spec(spec))  # found, but never run

    from btrkernels.models import cli

    cli.main()
