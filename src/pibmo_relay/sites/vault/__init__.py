"""The vault route: Email-FS-lite folders in a shared sgit vault."""
