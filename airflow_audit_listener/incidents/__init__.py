"""From events to incidents, and from those to the decision of who is told what, and when."""
