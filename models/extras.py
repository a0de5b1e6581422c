"""What to say when a package of an extra is missing."""

import re


def extras_by_package() -> dict[str, str]:
    """The packages that users may lack, from the installed metadata. Each is imported under its own name."""
    from importlib import metadata  # slow to import, and only an error needs it

    installed = metadata.distributions(name="btrkernels")
    requirements = "\n".join(line for each in installed for line in each.requires or ())
    return dict(re.findall(r"^([\w-]+).*extra == .(?!dev\b)(\w+)", requirements, re.MULTILINE))


def install_advice(error: ModuleNotFoundError) -> str | None:
    """One line for a missing package of an extra, and None for any other."""
    package = (error.name or "").partition(".")[0]
    extra = extras_by_package().get(package)
    return extra and f"this needs {package}: pip install 'btrkernels[{extra}]'"
