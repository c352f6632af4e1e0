# For about a million entities. A worker holds several copies of the table, so its rows are narrow.
model:
  width: 128

transfer: {old: false, new: false, network: false}  # It would take one more copy.
