"""Questions asked of a fit or a model. Each is a function of its components."""
