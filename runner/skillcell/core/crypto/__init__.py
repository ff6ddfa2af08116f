"""Keys, signatures and encryption. Nothing here does I/O."""
