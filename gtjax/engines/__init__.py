"""A panel becomes a fit. Nothing downstream knows which engine ran."""
