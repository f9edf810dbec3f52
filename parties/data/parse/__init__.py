"""From cells to values: IDs, numbers, dates, categories and labels, gathered in a `Table`."""
