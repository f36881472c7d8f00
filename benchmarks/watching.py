cost = None
