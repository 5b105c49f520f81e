"""Files and foreign frames become pandas tables."""
