"""`feedmill view`: a local page for looking through a dataset.

`server` answers the page's requests. `library` knows the splits and which rows a view lists, and
`rows` turns rows into what the page shows. What takes long is a `Job`, which the page polls.
"""
