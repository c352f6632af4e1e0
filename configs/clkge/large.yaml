# For about a million entities. A worker holds several copies of the table, so its rows are narrow.
model:
  width: 128
