"""Render notices and send them. What to send is decided in `incidents`."""
