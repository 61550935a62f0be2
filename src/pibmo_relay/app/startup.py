"""What our own programs do before they first open a store. A library's caller is left alone."""

from pibmo_relay.store.libgit2 import load_without_certificates

__all__ = ["load_without_certificates"]
