"""The gtjax command."""
