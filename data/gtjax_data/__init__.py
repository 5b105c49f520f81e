"""Published figures and small resources behind the examples of gtjax."""
