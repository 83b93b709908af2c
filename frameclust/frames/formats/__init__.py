"""The formats in which text holds numbers, dates, lists and ordered scales. All work on distinct, trimmed values."""
