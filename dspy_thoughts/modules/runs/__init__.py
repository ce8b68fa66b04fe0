"""The state of one run of each kind of search. A module keeps none of it."""
