"""A grant application: five steps, one of them conditional, with attachments and a fee."""
