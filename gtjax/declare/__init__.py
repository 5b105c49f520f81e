"""What the user declares: the design, each outcome's family, and how to fit."""
