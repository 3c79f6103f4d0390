"""Results for people to read: in a terminal, as Markdown, as tables, charts and pages."""
