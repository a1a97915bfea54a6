"""Things that the user should know but that stop nothing. They go to stderr."""


def notice(text: str) -> None:
    # Importing this takes as long as starting Python, and most commands have nothing to say.
    import logging

    logging.getLogger("evenhand").warning(text)
