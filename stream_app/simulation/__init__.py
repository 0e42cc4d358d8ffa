"""Made-up visitors whose tastes are known, to show the whole loop without a product."""
