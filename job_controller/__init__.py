"""Run the steps of REANA workflows on pluggable compute backends."""
