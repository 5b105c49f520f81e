"""Tables and figures. They take plain frames and know nothing of fits."""
