"""A grant application: a wizard with conditional pages, repeating rows, attachments and a fee."""
