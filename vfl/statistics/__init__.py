"""Statistics of columns that several parties hold, each opened only to those who may learn it."""
