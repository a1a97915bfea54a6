"""Things that the user should know but that stop nothing. They go to stderr."""

import logging

notice = logging.getLogger("evenhand").warning
