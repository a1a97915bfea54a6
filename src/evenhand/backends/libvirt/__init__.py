"""Jobs as guests on libvirt hosts."""
