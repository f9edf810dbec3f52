"""The built-in attacks. Each is a `vfl.audit.Attack`, as a user's own is."""
