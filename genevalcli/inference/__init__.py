"""Questions asked of a fitted model: tests, intervals, residuals and comparisons."""
