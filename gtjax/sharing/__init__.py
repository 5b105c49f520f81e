"""Results that leave the process: saved fits and reports."""
