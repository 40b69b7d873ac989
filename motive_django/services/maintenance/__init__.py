"""Jobs on stored data as a whole: export, import, fixtures, upgrade and check."""
