"""One self-contained page about some artifacts: a survey of each, then the page from all the surveys."""
