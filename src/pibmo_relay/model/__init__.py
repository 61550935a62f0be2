"""What mail is: messages, the roster and the layout of a store. No I/O happens here."""
