"""What the model reads about a query, looked up in the events before its time step.

`context.py` is the entry point. In shapes, `rows` is a batch's number of queries. A *place* is an
entity's position among the batch's candidates, and a *slot* is a position in a query's shortlist.
"""
