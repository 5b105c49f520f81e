"""What a fit is: components, their uncertainty, and the checks behind them."""
