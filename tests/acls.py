"""POSIX access control lists, as Linux keeps them in extended attributes."""

import struct

ACCESS_ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"


def acl(owner, group, other, mask, users=None, groups=None):
    """The attribute that holds an ACL. `users` and `groups` map ids to permissions."""
    no_id = 0xFFFFFFFF
    entries = [(0x01, owner, no_id)]
    entries += [(0x02, bits, uid) for uid, bits in sorted((users or {}).items())]
    entries += [(0x04, group, no_id)]
    entries += [(0x08, bits, gid) for gid, bits in sorted((groups or {}).items())]
    entries += [(0x10, mask, no_id), (0x20, other, no_id)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
