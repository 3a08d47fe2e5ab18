"""One self-contained page that compares artifacts: a survey of each, then the page from all the surveys."""
