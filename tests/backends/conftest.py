from tests.libvirt_site import hosts, lab, server

__all__ = ["hosts", "lab", "server"]
