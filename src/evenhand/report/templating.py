"""The Jinja settings that the reports and the dashboard share."""

import jinja2


def load_templates(package: str) -> jinja2.Environment:
    """The package's `templates` folder. Values are escaped, and an undefined name is an error."""
    return jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
