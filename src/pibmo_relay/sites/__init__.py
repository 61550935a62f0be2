"""Mail to and from other sites. The store stays the record, and `.eml` is the form in transit."""
