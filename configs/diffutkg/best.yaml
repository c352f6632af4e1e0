# The most accurate recipe: longer paths, and three models that are averaged.
model:
  members: 3
prior:
  path_events: 131072
