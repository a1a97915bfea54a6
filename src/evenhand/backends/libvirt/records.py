"""A guest's record is its domain's metadata: whose it is, when its lease ends, and how it ended.

Guests outlive an upgrade, so a key may be added but not renamed.
"""

import time
from typing import Any
from xml.etree.ElementTree import fromstring

import libvirt

from evenhand.backends.libvirt.documents import NAMESPACE, record_xml

_ELEMENT = libvirt.VIR_DOMAIN_METADATA_ELEMENT


def record_of(domain: Any) -> dict[str, str]:
    # A resumed guest's live metadata is from its saved image, and lacks what was noted since.
    scope = libvirt.VIR_DOMAIN_AFFECT_CONFIG * domain.isPersistent()
    try:
        return fromstring(domain.metadata(_ELEMENT, NAMESPACE, scope)).attrib
    except libvirt.libvirtError as error:
        if error.get_error_code() != libvirt.VIR_ERR_NO_DOMAIN_METADATA:
            raise
        return {}


def note(domain: Any, **facts: str) -> None:
    scope = libvirt.VIR_DOMAIN_AFFECT_CONFIG | libvirt.VIR_DOMAIN_AFFECT_LIVE * domain.isActive()
    content = record_xml(record_of(domain) | facts)
    domain.setMetadata(_ELEMENT, content, "evenhand", NAMESPACE, scope)


def is_overdue(record: dict[str, str]) -> bool:
    return time.time() >= float(record["expires"])
