"""Closing a folder, and all that is in it, to the machine's other users."""

import sys
from pathlib import Path

from hushfed.task.errors import InputError


def make_private(folder: Path) -> None:
    """Raise `InputError` where the file system cannot keep others out, as FAT cannot."""
    if not _restricted(folder):
        raise InputError(
            f"{folder} would hold keys, and its file system cannot keep other users out. Choose "
            "a folder on a local disk with --state; if this one is in use, move it there"
        )


if sys.platform == "win32":
    import pywintypes
    import win32api
    import win32file
    import win32security as security

    _HAS_ACCESS_LISTS = 0x8  # FILE_PERSISTENT_ACLS

    def _restricted(folder: Path) -> bool:
        """Windows ignores modes. This access list is inherited, and replaces the parent's."""
        path = str(folder.resolve())
        token = security.OpenProcessToken(win32api.GetCurrentProcess(), security.TOKEN_QUERY)
        user = security.GetTokenInformation(token, security.TokenUser)[0]
        allowed = security.ConvertSidToStringSid(user), "SY", "BA"  # the system, administrators
        rules = security.ConvertStringSecurityDescriptorToSecurityDescriptor(
            "D:" + "".join(f"(A;OICI;FA;;;{who})" for who in allowed), security.SDDL_REVISION_1
        ).GetSecurityDescriptorDacl()
        what = security.DACL_SECURITY_INFORMATION | security.PROTECTED_DACL_SECURITY_INFORMATION
        try:
            security.SetNamedSecurityInfo(
                path, security.SE_FILE_OBJECT, what, None, None, rules, None
            )
            volume = win32api.GetVolumeInformation(win32file.GetVolumePathName(path))
        except pywintypes.error as error:
            raise OSError(None, error.strerror, path, error.winerror) from None
        return bool(volume[3] & _HAS_ACCESS_LISTS)

else:

    def _restricted(folder: Path) -> bool:
        """Some mounts, such as Windows shares, accept a mode and do not keep it."""
        folder.chmod(0o700)
        return not folder.stat().st_mode & 0o077
