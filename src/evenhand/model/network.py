"""Which addresses stay on this machine, and so need no encryption."""

import re


def is_loopback(host: str) -> bool:
    import ipaddress

    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_address(text: str) -> bool:
    """One plain address for mail, or an account. Nothing in it means more to a mailer."""
    return bool(re.fullmatch(r"\w[\w.+-]{0,63}(@[\w.-]{1,190})?", text, re.ASCII))
